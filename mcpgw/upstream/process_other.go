//go:build !unix

package upstream

import (
	"os/exec"
	"syscall"
)

func ownGroup(*exec.Cmd) {}

func (p *process) signal(syscall.Signal) { _ = p.cmd.Process.Kill() }
