package main

import (
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

// command is the program that takes this server's place.
type command struct {
	Argv      []string
	Variables map[string]string
	Filepath  string
	program   string
}

func prepareCommand(body io.Reader) (*command, *loadError) {
	c := &command{}
	if err := json.NewDecoder(body).Decode(c); err != nil || len(c.Argv) == 0 {
		return nil, loadErrorf("the request has no valid argv")
	}
	folder, failure := enter(c.Filepath, c.Variables)
	if failure != nil {
		return nil, failure
	}
	program, err := exec.LookPath(c.Argv[0])
	if err != nil {
		return nil, loadErrorf("%v", err)
	}
	c.program = program
	_ = os.Setenv("PATH", filepath.Join(folder, "bin")+":"+os.Getenv("PATH")) // A valid name cannot fail.
	return c, nil
}

// run returns only if it fails. The sockets close on exec, and the signals that Go handles get their defaults.
func (c *command) run(sockets string) error {
	_ = os.Remove(filepath.Join(sockets, "control.sock"))
	_ = os.Remove(filepath.Join(sockets, "call.sock"))
	return syscall.Exec(c.program, c.Argv, os.Environ())
}

// enter sets the variables and changes to the code's folder, which for a lone file is the one that holds it.
func enter(code string, variables map[string]string) (string, *loadError) {
	for name, value := range variables {
		if err := os.Setenv(name, value); err != nil {
			return "", loadErrorf("the variable %q cannot be set: %v", name, err)
		}
	}
	found, err := os.Stat(code)
	if err != nil {
		return "", loadErrorf("there is no code at %s", code)
	}
	if !found.IsDir() {
		code = filepath.Dir(code)
	}
	if err := os.Chdir(code); err != nil {
		return "", loadErrorf("%v", err)
	}
	_ = os.Setenv("PWD", code)
	return code, nil
}
