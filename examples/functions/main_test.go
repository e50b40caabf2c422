package main

func Example() {
	main()
	// Output:
	// Refunded $20 on A-1 for sarah
	// Held by approve_unless, because of dollars
	// Refunded $900 on A-2 for sarah
	// GET /report: 200
	// Sarah changes jobs.
	// GET /report: 403
	// Refused: Permission denied: shop:tools:refund is no longer available to the user
}
