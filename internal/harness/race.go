//go:build race

package harness

// Race says whether the race detector is on, which makes bulk work many times slower.
const Race = true
