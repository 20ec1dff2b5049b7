package sim

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// Binary is the real manager in a process of its own, so that its CPU and memory are its alone.
type Binary struct{ cmd *exec.Cmd }

// StartBinary runs the manager of a built berth program, under its own account, with no port open.
func (c *Cluster) StartBinary(program string, flags ...string) (*Binary, error) {
	cmd := exec.Command(program, "manager", "--kubeconfig="+c.Kubeconfig, "--namespace="+Namespace,
		"--as="+ManagerAccount().UserName, "--metrics-bind-address=0", "--health-probe-bind-address=0")
	cmd.Args = append(cmd.Args, flags...)
	// The suites trade their own memory for speed. The manager is measured as it is shipped.
	cmd.Env = append(os.Environ(), "GOGC=")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return &Binary{cmd}, cmd.Start()
}

// Stop ends the process and waits for it.
func (b *Binary) Stop() {
	_ = b.cmd.Process.Signal(syscall.SIGTERM)
	_ = b.cmd.Wait() // Only its end matters.
}

// PeakMebibytes is the most memory that the process has had. It fails if the process has ended.
func (b *Binary) PeakMebibytes() (float64, error) {
	kibibytes, err := b.figure("status", "VmHWM:")
	return kibibytes / 1024, err
}

// CPUMilliseconds is the time that the process has run for.
func (b *Binary) CPUMilliseconds() (total float64, err error) {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", b.cmd.Process.Pid))
	for _, thread := range threads {
		nanoseconds, err := b.figure("task/"+thread.Name()+"/schedstat", "")
		if err != nil {
			return 0, err
		}
		total += nanoseconds / 1e6
	}
	return total, err
}

// figure reads the number that follows a word in one of the process's files in /proc.
func (b *Binary) figure(file, after string) (float64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", b.cmd.Process.Pid, file))
	if err != nil {
		return 0, err
	}
	_, rest, found := strings.Cut(string(text), after)
	if !found {
		return 0, fmt.Errorf("the manager has ended: its %s has no %s", file, after)
	}
	return strconv.ParseFloat(strings.Fields(rest)[0], 64)
}
