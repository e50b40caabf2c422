// Package serverproc builds deeplinq-server and runs it as a child process, for black-box tests
// and for the benchmark.
package serverproc

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

const startTimeout = time.Minute

// Build compiles the server into dir, from within this module, and returns its path.
func Build(dir string) (string, error) {
	binary := filepath.Join(dir, "deeplinq-server")
	if runtime.GOOS == "windows" {
		binary += ".exe"
	}
	if out, err := exec.Command("go", "build", "-o", binary, "github.com/deeplinq/deeplinq/cmd/deeplinq-server").CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the server: %w\n%s", err, out)
	}
	return binary, nil
}

// A Process is a running server.
type Process struct {
	*os.Process
	// API is the control plane's base URL, and Gateway the gateway's.
	API, Gateway string

	mu     sync.Mutex
	output bytes.Buffer
	exited chan struct{}
	result error
}

var welcome = regexp.MustCompile(`Control plane +(\S+)\n +MCP gateway +(\S+)/mcp\n`)

// Start runs the server in dir, on free loopback ports, and waits until it serves. env holds its
// only DEEPLINQ_ variables. If it exits instead, the error has its output.
func Start(binary, dir string, env []string, args ...string) (*Process, error) {
	p := &Process{exited: make(chan struct{})}
	cmd := exec.Command(binary, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, p, p
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "DEEPLINQ_") })
	cmd.Env = slices.Concat(inherited, []string{"DEEPLINQ_LISTEN=127.0.0.1:0", "DEEPLINQ_GATEWAY_LISTEN=127.0.0.1:0"}, env)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p.Process = cmd.Process
	go func() {
		p.result = cmd.Wait()
		close(p.exited)
	}()
	defer time.AfterFunc(startTimeout, func() { _ = p.Kill() }).Stop() // it may have exited already
	for {
		if urls := welcome.FindStringSubmatch(p.Output()); urls != nil {
			p.API, p.Gateway = urls[1], urls[2]
			return p, nil
		}
		select {
		case <-p.exited:
			return nil, fmt.Errorf("the server did not start: %w\n%s", p.result, p.Output())
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// Write collects the server's output.
func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns all that the server has printed.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Stop sends a signal and waits. The error is nil if the server exited cleanly.
func (p *Process) Stop(signal os.Signal) error {
	_ = p.Signal(signal) // it may have exited already
	<-p.exited
	return p.result
}
