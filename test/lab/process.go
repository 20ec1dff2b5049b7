package lab

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// run returns a command's output, and puts its complaints in the error.
func run(ctx context.Context, program string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimRight(string(out), "\n"), err
}

// inNet is a command in one of the lab's network namespaces.
func inNet(netns string, command ...string) *exec.Cmd {
	cmd := exec.Command("nsenter", append([]string{"--net=/run/netns/" + netns}, command...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// start runs a daemon that outlives this process, and records who it is.
func (l *Lab) start(name string, cmd *exec.Cmd) error {
	log, err := os.OpenFile(l.path("log", name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	cmd.Dir, cmd.Stdout, cmd.Stderr = l.Dir, log, log
	if err := errors.Join(cmd.Start(), log.Close()); err != nil {
		return err
	}
	pid := cmd.Process.Pid
	err = os.WriteFile(l.path("pid", name), fmt.Appendf(nil, "%d %s", pid, birth(pid)), 0o600)
	go func() { _ = cmd.Wait() }()
	return err
}

// birth is a living process's start time, which tells it from a later one with its ID.
func birth(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	// A process is a zombie as soon as its first thread has ended, and gone only with its last.
	if len(fields) < 20 || (fields[0] == "Z" && fields[17] == "1") {
		return ""
	}
	return fields[19]
}

// pid is that of a daemon that the lab started and that still runs, or 0.
func (l *Lab) pid(name string) int {
	record, _ := os.ReadFile(l.path("pid", name))
	text, born, _ := strings.Cut(string(record), " ")
	if pid, err := strconv.Atoi(text); err == nil && born != "" && birth(pid) == born {
		return pid
	}
	return 0
}

func (l *Lab) stop(ctx context.Context, name string) error {
	if pid := l.pid(name); pid != 0 {
		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil && !errors.Is(err, syscall.ESRCH) {
			return err
		}
	}
	return until(ctx, time.Minute, name+" to end", func() bool { return l.pid(name) == 0 })
}

const roleVariable = "BERTH_LAB_ROLE"

// self is this program, started again in a role.
func self(netns, role string, args ...string) (*exec.Cmd, error) {
	program, err := os.Executable()
	cmd := inNet(netns, append([]string{program}, args...)...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd, err
}

// RunRole must be called first by any program that starts a lab, since the lab starts that program
// again as each node's init and as the API server's proxy. In those it does not return.
func RunRole() {
	var err error
	switch os.Getenv(roleVariable) {
	case "":
		return
	case "proxy":
		err = proxy()
	default:
		err = Open(os.Stderr).Node(os.Args[1]).init()
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) }
