package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"plugin"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
)

type specializeRequest struct {
	Filepath     string
	FunctionName string
	EnvVersion   int
	Variables    map[string]string
	Style        string
}

// Where the build script puts a plugin that has other files beside it.
const pluginName = ".plugin.so"

type loadError struct {
	Type      string `json:"type"`
	Message   string `json:"message"`
	File      string `json:"file,omitempty"`
	Line      int    `json:"line,omitempty"`
	Traceback string `json:"traceback,omitempty"`
}

func loadErrorf(format string, values ...any) *loadError {
	return &loadError{Type: "LoadError", Message: fmt.Sprintf(format, values...)}
}

type loadedCode struct {
	handler http.Handler
	file    string
	started map[string]bool // The goroutines that the load started.
}

// function is the one function of this worker. Plugins cannot be told apart well enough to hold several.
type function struct {
	loading sync.Mutex
	code    atomic.Pointer[loadedCode]
	running sync.Map // The tokens of the calls whose code has not ended.
}

func (f *function) load(body io.Reader) (failure *loadError) {
	f.loading.Lock()
	defer f.loading.Unlock()
	defer func() {
		if cause := recover(); cause != nil {
			failure = describePanic(cause)
		}
	}()
	if f.code.Load() != nil {
		return loadErrorf("this worker already holds a function")
	}
	spec := specializeRequest{Filepath: "/userfunc/user"}
	if err := json.NewDecoder(body).Decode(&spec); err != nil {
		return loadErrorf("the specialize request is not valid: %v", err)
	}
	if spec.Style != "" && spec.Style != "app" {
		return loadErrorf("the style %s is for Python and Node.js; in Go, deploy a handler or a server", spec.Style)
	}
	code, _ := filepath.Abs(spec.Filepath)
	if _, failure := enter(code, spec.Variables); failure != nil {
		return failure
	}
	if spec.FunctionName == "" || spec.EnvVersion == 1 {
		spec.FunctionName = "Handler"
	}
	file, failure := locate(code)
	if failure != nil {
		return failure
	}
	handler, failure := open(file, spec.FunctionName)
	if failure != nil {
		return failure
	}
	if spec.Style == "app" {
		handler = forwarded(handler)
	}
	started := map[string]bool{}
	for _, one := range ownGoroutines() {
		started[one.id] = true
	}
	f.code.Store(&loadedCode{handler, file, started})
	return nil
}

// forwarded shows a handler the client's address and scheme, which the router vouches for.
func forwarded(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if client, _, _ := strings.Cut(r.Header.Get("X-Forwarded-For"), ","); client != "" {
			r.RemoteAddr = net.JoinHostPort(strings.TrimSpace(client), "0")
		}
		if r.Header.Get("X-Forwarded-Proto") == "https" {
			r.TLS = &tls.ConnectionState{HandshakeComplete: true}
		}
		handler.ServeHTTP(w, r)
	})
}

func locate(code string) (string, *loadError) {
	entries, err := os.ReadDir(code)
	if err != nil || len(entries) == 0 {
		return code, nil
	}
	if _, err := os.Stat(filepath.Join(code, pluginName)); err == nil {
		return filepath.Join(code, pluginName), nil
	}
	if programs, _ := os.ReadDir(filepath.Join(code, "bin")); len(programs) > 0 {
		return "", loadErrorf("the code is a program, and exports no handler; deploy it with --command bin/%s", programs[0].Name())
	}
	return filepath.Join(code, entries[0].Name()), nil
}

func open(file, name string) (http.Handler, *loadError) {
	opened, err := plugin.Open(file)
	if err != nil {
		return nil, loadErrorf("the code is not a plugin built by %s; deploy Go source with --src, "+
			"so that this environment's builder compiles it (%v)", runtime.Version(), err)
	}
	symbol, err := opened.Lookup(name)
	if err != nil {
		return nil, loadErrorf("package main exports no %s; define it, or set the entry point", name)
	}
	switch handler := symbol.(type) {
	case func(http.ResponseWriter, *http.Request):
		return http.HandlerFunc(handler), nil
	case func(context.Context, http.ResponseWriter, *http.Request):
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler(r.Context(), w, r) }), nil
	case *http.Handler:
		return *handler, nil
	case **http.ServeMux:
		return *handler, nil
	case http.Handler: // A variable's symbol is a pointer to it, so this covers http.HandlerFunc too.
		return handler, nil
	}
	return nil, loadErrorf("%s is a %T; it must be an http.Handler or a func(http.ResponseWriter, *http.Request)", name, symbol)
}

func (f *function) call(w http.ResponseWriter, r *http.Request) {
	isFit() // If an earlier call's stream or goroutine took the last descriptors, this call gets the reserve.
	reply := newReply(w, r)
	if reply.token != "" {
		f.running.Store(reply.token, nil)
		defer f.running.Delete(reply.token)
	}
	returned := false // Also stays so after runtime.Goexit.
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler {
			log.Print(describePanic(cause).Traceback)
		}
		cut, err := reply.end(!returned)
		if err != nil {
			log.Print(err)
		}
		if cut {
			panic(http.ErrAbortHandler)
		}
	}()
	if code := f.code.Load(); code != nil {
		code.handler.ServeHTTP(reply, r)
	} else {
		http.Error(reply, "no function is loaded", http.StatusInternalServerError)
	}
	returned = true
}

func (f *function) runningCalls() []any {
	tokens := []any{}
	f.running.Range(func(token, _ any) bool {
		tokens = append(tokens, token)
		return true
	})
	return tokens
}

// describePanic lists the frames between the panic and this server. It must be called from a deferred function.
func describePanic(cause any) *loadError {
	failure := &loadError{Type: "panic", Message: fmt.Sprint(cause), Traceback: fmt.Sprintf("panic: %v\n", cause)}
	counters := make([]uintptr, 64)
	frames := runtime.CallersFrames(counters[:runtime.Callers(3, counters)])
	for more, foundOwn := true, false; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		switch owner, _, _ := strings.Cut(frame.Function, "."); owner {
		case "main", "runtime", "plugin", "net/http": // A plugin's package main goes by its module's name.
			continue
		}
		_, own, isOwn := strings.Cut(frame.File, sourceFolder)
		if isOwn {
			frame.File = own
		}
		if isOwn && !foundOwn {
			failure.File, failure.Line, foundOwn = own, frame.Line, true
		} else if failure.File == "" {
			failure.File, failure.Line = filepath.Base(frame.File), frame.Line
		}
		failure.Traceback += fmt.Sprintf("%s\n\t%s:%d\n", frame.Function, frame.File, frame.Line)
	}
	return failure
}
