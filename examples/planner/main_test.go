package main

func Example() {
	main()
	// Output:
	// read roadmap
	// wiki.write roadmap: not_delegated at hop 2 (researcher)
	// wiki.write roadmap: argument_refused at hop 2 (writer)
	// wrote drafts/summary
	// read budget
	// wiki.read history: budget_spent at hop 1 (planner)
	// wiki.write drafts/notes: revoked at hop 1 (planner)
}
