//go:build unix

package upstream

import (
	"os/exec"
	"syscall"
)

// ownGroup lets signal reach the real server behind a launcher such as npx.
func ownGroup(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

func (p *process) signal(sig syscall.Signal) { _ = syscall.Kill(-p.cmd.Process.Pid, sig) }
