package main

func Example() {
	main()
	// Output:
	// {"subject":"Printer on fire","from":"[EMAIL REDACTED]","debug":"[KEY REDACTED]"}
	// Refused: Permission denied: helpdesk:tickets:close not delegated
}
