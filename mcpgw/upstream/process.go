package upstream

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// exitGrace is how long a process gets after each request to end.
const exitGrace = time.Second

// process is one running stdio server.
type process struct {
	*mux
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	outbox chan []byte
	exited chan struct{}
}

func (p *program) start() (*process, error) {
	cmd := exec.Command(p.command, p.args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = p.dir, p.env, exitGrace
	ownGroup(cmd)
	// Wait would close the pipe of StdoutPipe before a last reply is read.
	stdout, childOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childOut.Close()
	stderr, childErr := io.Pipe()
	cmd.Stdout, cmd.Stderr = childOut, childErr
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		stdout.Close()
		return nil, fmt.Errorf("starting the process: %w", err)
	}

	proc := &process{cmd: cmd, stdin: stdin, outbox: make(chan []byte), exited: make(chan struct{})}
	proc.mux = newMux(proc.enqueue, proc.terminate)
	go p.logLines(stderr)
	go proc.pump()
	go func() {
		defer stdout.Close()
		s := &scanner{r: stdout, limit: p.limit}
		proc.read(func() ([]byte, error) {
			s.shrink()
			start, end, err := s.line()
			return s.buf[start:end], err
		})
	}()
	go func() {
		_ = cmd.Wait() // the state below says the same
		proc.signal(syscall.SIGKILL)
		_ = stdout.SetReadDeadline(time.Now().Add(exitGrace)) // a stray child may hold it open
		childErr.Close()
		p.log.Info("stdio MCP server exited", "state", cmd.ProcessState.String())
		close(proc.exited)
	}()
	return proc, nil
}

// logLines skips an overlong line whole: cutting it could split a secret.
func (p *program) logLines(stderr io.Reader) {
	r := bufio.NewReaderSize(stderr, 16<<10)
	for skip := false; ; {
		line, more, err := r.ReadLine()
		if err != nil {
			return
		}
		if !more && !skip {
			p.log.Debug("stdio MCP server wrote", "stderr", p.redactor.Replace(string(line)))
		}
		skip = more
	}
}

// enqueue hands a message to pump, so that a process that has stopped reading
// holds no caller past its context.
func (p *process) enqueue(ctx context.Context, msg []byte) error {
	// In valid JSON a line break can only be space between tokens.
	for rest := msg[lineEnd(msg):]; len(rest) > 0; rest = rest[lineEnd(rest):] {
		rest[0] = ' '
	}
	select {
	case p.outbox <- append(msg, '\n'):
		return nil
	case <-p.ended:
		return &staleError{unreachable(errEnded)}
	case <-ctx.Done():
		return unreachable(ctx.Err())
	}
}

func (p *process) pump() {
	for {
		select {
		case msg := <-p.outbox:
			if _, err := p.stdin.Write(msg); err != nil {
				p.stop() // the reader then fails what has no reply
				return
			}
		case <-p.ended:
			return
		}
	}
}

// terminate asks ever less politely, and returns once the process is gone.
func (p *process) terminate() {
	p.stdin.Close()
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		select {
		case <-p.exited:
			return
		case <-time.After(exitGrace):
			p.signal(sig)
		}
	}
	<-p.exited
}

// abort ends at once a process that has done no work yet.
func (p *process) abort() {
	if p.alive() {
		p.signal(syscall.SIGKILL)
	}
	p.close()
}
