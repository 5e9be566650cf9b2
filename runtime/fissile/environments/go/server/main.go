// The Go environment's server. It opens a function that was built as a plugin, and calls one of its symbols.
package main

import (
	"encoding/json"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)

	lendOutputs()
	function := &function{}
	if folder := os.Getenv("FISSILE_SOCKET_DIR"); folder != "" {
		serve(listenAt(filepath.Join(folder, "call.sock")), function.call)
		serve(listenAt(filepath.Join(folder, "control.sock")), control(function, folder))
	} else {
		port := os.Getenv("PORT")
		if port == "" {
			port = "8888"
		}
		serve(listen("tcp", ":"+port), likeFission(function))
	}
	<-stop
	function.shutDown()
}

func control(function *function, sockets string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch r.Method + " " + r.URL.Path {
		case "GET /info":
			features := []string{"variables", "echo", "running", "background", "exec", "proc"}
			answer(w, http.StatusOK, map[string]any{"protocol": 1, "features": features})
		case "GET /running":
			answer(w, http.StatusOK, map[string]any{"calls": function.runningCalls(), "background": function.background()})
		case "POST /proc":
			passProc(sockets)
			answer(w, http.StatusOK, struct{}{})
		case "POST /v2/specialize":
			specialize(w, function, r.Body)
		case "POST /exec":
			command, failure := prepareCommand(r.Body)
			if failure != nil {
				answer(w, http.StatusInternalServerError, failure)
				return
			}
			w.Header().Set("Content-Length", "3")
			answer(w, http.StatusOK, struct{}{})
			w.(http.Flusher).Flush()
			log.Fatal(command.run(sockets))
		case "POST /exit":
			w.Header().Set("Content-Length", "0")
			w.(http.Flusher).Flush()
			_ = syscall.Kill(-os.Getpid(), syscall.SIGKILL)
			os.Exit(0) // The first process of a container outlives its own signal.
		default:
			http.NotFound(w, r)
		}
	}
}

// passProc lets a pod's agent measure this container's processes.
func passProc(sockets string) {
	agent, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: filepath.Join(sockets, "proc.sock")})
	if err != nil {
		return
	}
	defer agent.Close()
	if proc, err := os.Open("/proc"); err == nil {
		defer proc.Close()
		_, _, _ = agent.WriteMsgUnix([]byte("."), syscall.UnixRights(int(proc.Fd())), nil)
	}
}

func likeFission(function *function) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch r.Method + " " + r.URL.Path {
		case "GET /healthz":
		case "POST /specialize":
			specialize(w, function, strings.NewReader("{}"))
		case "POST /v2/specialize":
			specialize(w, function, r.Body)
		default:
			function.call(w, r)
		}
	}
}

func specialize(w http.ResponseWriter, function *function, spec io.Reader) {
	if failure := function.load(spec); failure != nil {
		log.Print(failure.Message, "\n", failure.Traceback)
		answer(w, http.StatusInternalServerError, failure)
	}
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the agent has gone.
}

func listenAt(path string) net.Listener {
	_ = os.Remove(path)
	// The agent may be another user; the folder decides who gets this far.
	defer syscall.Umask(syscall.Umask(0))
	return listen("unix", path)
}

func listen(network, address string) net.Listener {
	listener, err := net.Listen(network, address)
	if err != nil {
		log.Fatal(err)
	}
	return listener
}

// serve sets no timeout: the agent keeps its connections for good, and owns every deadline.
func serve(listener net.Listener, handler http.HandlerFunc) {
	go func() { log.Fatal(http.Serve(listener, handler)) }()
}
