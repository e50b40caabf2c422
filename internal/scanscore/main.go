// Command scanscore scores the scanners on labelled JSON Lines files.
//
//	go run ./internal/scanscore [-v] FILE...
//
// docs/scanners.md describes the rows and the measures.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

func main() {
	verbose := flag.Bool("v", false, "print each row that is scored wrong")
	flag.Parse()
	if err := run(os.Stdout, flag.Args(), *verbose); err != nil {
		fmt.Fprintln(os.Stderr, "scanscore:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, paths []string, verbose bool) error {
	if len(paths) == 0 {
		return errors.New("name at least one JSON Lines file")
	}
	for _, path := range paths {
		s := scorer{tallies: map[string]tally{}, mistakes: io.Discard}
		if verbose {
			s.mistakes = out
		}
		fmt.Fprintln(out, path)
		if err := scoreFile(&s, path); err != nil {
			return err
		}
		s.print(out)
	}
	return nil
}

func scoreFile(s *scorer, path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	dec := jsontext.NewDecoder(f)
	for n := 1; ; n++ {
		var r row
		err := json.UnmarshalDecode(dec, &r)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = s.score(r)
		}
		if err != nil {
			return fmt.Errorf("%s: row %d: %w", path, n, err)
		}
	}
}
