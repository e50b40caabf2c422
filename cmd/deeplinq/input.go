package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/deeplinq/deeplinq/internal/jsonx"
)

const (
	// maxInput is the most that the server takes in a request.
	maxInput      = 1 << 20
	byteOrderMark = "\uFEFF"
)

// await gives up on a read of standard input, which nothing can interrupt, when ctx ends.
func await[T any](ctx context.Context, read func() (T, error)) (none T, _ error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (a *app) readAll(r io.Reader) ([]byte, error) {
	data, err := await(a.ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(r, maxInput+1)) })
	if len(data) > maxInput {
		return nil, usagef("The input is larger than 1 MiB")
	}
	return bytes.TrimPrefix(data, []byte(byteOrderMark)), err
}

// secret takes a secret from a variable, or else from standard input: at a terminal, without echo.
func (a *app) secret(variable, prompt string) (string, error) {
	data, err := []byte(os.Getenv(variable)), error(nil)
	if stdin := int(os.Stdin.Fd()); len(data) == 0 && term.IsTerminal(stdin) {
		data, err = a.prompt(stdin, prompt)
	} else if len(data) == 0 {
		data, err = a.readAll(os.Stdin)
	}
	text := string(data)
	// One line loses the break that echo or an editor added. A key of several lines stays whole.
	if line := strings.TrimRight(text, "\r\n"); !strings.Contains(line, "\n") {
		text = line
	}
	if err == nil && text == "" {
		err = usagef("%s: it is empty. Type it at the prompt, pipe it in, or set %s", prompt, variable)
	}
	return text, err
}

func (a *app) prompt(terminal int, prompt string) ([]byte, error) {
	state, err := term.GetState(terminal)
	if err != nil {
		return nil, err
	}
	defer term.Restore(terminal, state) //nolint:errcheck // it brings echo back after Ctrl-C, and nothing else can
	fmt.Fprint(os.Stderr, inert(prompt, ""), ": ")
	defer fmt.Fprintln(os.Stderr)
	return await(a.ctx, func() ([]byte, error) { return term.ReadPassword(terminal) })
}

// object reads a JSON object that is given as itself, as @FILE, or as - for standard input.
func (a *app) object(name, given string) (data json.RawMessage, err error) {
	switch data = []byte(given); {
	case given == "":
		return nil, nil
	case given == "-":
		data, err = a.readAll(os.Stdin)
	case given[0] == '@':
		var file *os.File
		if file, err = os.Open(given[1:]); err == nil {
			defer file.Close()
			data, err = a.readAll(file)
		}
	}
	if data = bytes.TrimSpace(data); err == nil {
		_, err = jsonx.ParseObject(data)
	}
	if err != nil {
		return nil, usagef(`%s must be a JSON object such as '{"name": "value"}', @FILE or -: %v`, name, err)
	}
	return data, nil
}
