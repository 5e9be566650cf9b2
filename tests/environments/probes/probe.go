package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
)

var variable = os.Getenv("PROBE_VARIABLE")

func Handler(w http.ResponseWriter, r *http.Request) {
	value := r.Header.Get("X-Value")
	switch r.Header.Get("X-Probe") {
	case "request":
		fmt.Fprint(w, r.Method, " ", r.RequestURI, " ", value)
	case "echo":
		body, _ := io.ReadAll(r.Body)
		w.Write(body)
	case "variable":
		fmt.Fprint(w, variable)
	case "log":
		fmt.Println(value)
	case "fail":
		panic(value)
	case "shell":
		exec.Command("sh", value).Run()
	}
}
