package main

import (
	"bytes"
	"log"
	"os"
	"regexp"
	"runtime"
	"strings"
	"time"
)

const (
	// The build script compiles in a folder of this name, which tells the function's own frames from all others.
	sourceFolder = "/fissile-source/"
	shutdownTime = 5 * time.Second
)

var (
	stackHead = regexp.MustCompile(`^goroutine (\d+)`)
	creator   = regexp.MustCompile(`(?m)^created by (\S+)(?: in goroutine (\d+))?`)
	ownFrame  = regexp.MustCompile(`(?m)^\t.*` + sourceFolder + `(.+:\d+)`)
)

type goroutine struct{ id, parent, place string }

// ownGoroutines are those that run the function's own code outside a call. A library's idle ones are not among them.
func ownGoroutines() (own []goroutine) {
	for _, stack := range strings.Split(allStacks(), "\n\n") {
		head, made := stackHead.FindStringSubmatch(stack), creator.FindStringSubmatch(stack)
		if head == nil || made == nil || made[1] == "net/http.(*Server).Serve" {
			continue
		}
		place := ""
		for _, frame := range ownFrame.FindAllStringSubmatch(stack, -1) {
			if !strings.HasPrefix(frame[1], "vendor/") {
				place = frame[1]
			}
		}
		if place != "" {
			own = append(own, goroutine{head[1], made[2], place})
		}
	}
	return own
}

func allStacks() string {
	for size := 64 << 10; ; size *= 4 {
		buffer := make([]byte, size)
		if used := runtime.Stack(buffer, true); used < size {
			return string(buffer[:used])
		}
	}
}

// background names the goroutines that calls have left running.
func (f *function) background() []string {
	names := []string{}
	if code := f.code.Load(); code != nil {
		for _, one := range ownGoroutines() {
			if !code.started[one.id] && !code.started[one.parent] {
				names = append(names, "the goroutine from "+one.place)
			}
		}
	}
	return names
}

// shutDown gives code that listens for signals the time to act. Go does not say who listens, but the plugin's symbols do.
func (f *function) shutDown() {
	if code := f.code.Load(); code != nil && len(ownGoroutines()) > 0 {
		if plugin, _ := os.ReadFile(code.file); bytes.Contains(plugin, []byte("os/signal.Notify")) {
			for start := time.Now(); len(ownGoroutines()) > 0 && time.Since(start) < shutdownTime; {
				time.Sleep(20 * time.Millisecond)
			}
		}
	}
	for _, name := range f.background() {
		log.Printf("the worker is stopping, so background work is cut short: %s", name)
	}
}
