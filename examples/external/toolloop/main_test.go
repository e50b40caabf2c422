package main

func Example() {
	main()
	// Output:
	// I was offered [{crm__find {[name]}}]
	// I was told "Ada: [EMAIL REDACTED]" (error: false)
	// I was told "Refused: Permission denied: crm:tools:delete not delegated" (error: true)
}
