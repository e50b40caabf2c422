package main

func Example() {
	main()
	// Output:
	// listed: lookup
	// lookup: Ada Lovelace, [EMAIL REDACTED]
	// erase: Refused: Permission denied: people:tools:erase not delegated
}
