package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
)

const (
	agentHeader = "Fissile-Agent"
	// So much of the write that completes a body waits for the handler's end, which can then still fail the call.
	maxHeldBytes = 64 << 10
)

var errLate = errors.New("the handler has returned, so its reply can no longer be written")

// reply keeps a handler's reply within its own bounds, as the next call uses the same connection. net/http would
// close that without a word after a body of the wrong length, and crash at a write that comes late.
type reply struct {
	writer   http.ResponseWriter
	token    string
	bodyless bool
	header   http.Header

	lock     sync.Mutex
	status   int
	declared int64 // The Content-Length, or -1.
	size     int64
	held     []byte
	started  bool // The head is out of our hands.
	complete bool // So is the last byte.
	ended    bool
}

func newReply(w http.ResponseWriter, r *http.Request) *reply {
	defer r.Header.Del(agentHeader)
	return &reply{writer: w, token: r.Header.Get(agentHeader), bodyless: r.Method == http.MethodHead, header: http.Header{}}
}

func (r *reply) Header() http.Header { return r.header }

func (r *reply) WriteHeader(status int) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("%d cannot be the status of a reply", status))
	}
	if !r.ended && (status >= 200 || status == http.StatusSwitchingProtocols) { // The agent drops the others.
		r.setHead(status)
	}
}

func (r *reply) setHead(status int) {
	if r.status != 0 {
		return
	}
	r.status, r.declared = status, -1
	r.bodyless = r.bodyless || status == http.StatusNoContent || status == http.StatusNotModified
	for name, values := range r.header.Clone() {
		r.writer.Header()[name] = values
	}
	if length, err := strconv.ParseInt(r.header.Get("Content-Length"), 10, 64); err == nil && !r.bodyless {
		r.declared = length
	}
}

func (r *reply) start(words string) {
	if r.started {
		return
	}
	r.started = true
	r.writer.Header().Del(agentHeader)
	if r.token != "" {
		if !isFit() {
			words += " retire"
		}
		r.writer.Header().Set(agentHeader, r.token+words)
	}
	r.writer.WriteHeader(r.status)
}

func (r *reply) Write(data []byte) (int, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if r.ended {
		return 0, errLate
	}
	r.setHead(http.StatusOK)
	r.size += int64(len(data))
	if r.declared >= 0 && r.size > r.declared {
		return 0, http.ErrContentLength
	}
	now := data
	if r.bodyless {
		if len(r.held) < maxHeldBytes { // net/http takes the type, and a short body's length, from the start.
			r.held = append(r.held, data...)
		}
		return len(data), nil
	}
	if r.size == r.declared {
		now = data[:0]
		if len(data) > maxHeldBytes {
			now = data[:len(data)-maxHeldBytes]
		}
		if r.held = append(r.held, data[len(now):]...); len(now) == 0 {
			return len(data), nil
		}
	}
	r.start("")
	if count, err := r.writer.Write(now); err != nil {
		return count, err
	}
	return len(data), nil
}

func (r *reply) Flush() {
	r.lock.Lock()
	defer r.lock.Unlock()
	if r.ended || r.complete {
		return
	}
	r.setHead(http.StatusOK)
	if r.declared >= 0 && r.size > r.declared {
		return
	}
	// A handler that answers and then works on holds up the connection. Only the head can say so.
	if (r.bodyless || r.size == r.declared) && !r.started {
		r.start(" more")
		r.release()
	}
	r.start("")
	r.writer.(http.Flusher).Flush()
}

func (r *reply) release() {
	if !r.complete && len(r.held) > 0 {
		_, _ = r.writer.Write(r.held) // It fails only if the caller has gone.
	}
	r.complete = true
}

// end completes the reply, or replaces it if the handler failed. It gives what was wrong with the body, and whether
// the connection must be cut, so that part of a reply does not pass for all of it.
func (r *reply) end(failed bool) (cut bool, err error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if r.ended {
		return false, nil
	}
	r.ended = true
	r.setHead(http.StatusOK)
	if !failed && r.declared >= 0 && r.size != r.declared {
		failed, err = true, fmt.Errorf("the body has %d bytes, but its Content-Length is %d", r.size, r.declared)
	}
	if failed && r.started {
		return !r.complete, err
	}
	if failed {
		sent := r.writer.Header()
		for name := range sent {
			delete(sent, name)
		}
		sent.Set("Content-Type", "text/plain; charset=utf-8")
		r.status, r.held = http.StatusInternalServerError, []byte("Internal Server Error\n")
	}
	r.start("")
	r.release()
	return false, err
}

func (r *reply) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if r.ended {
		return nil, nil, errLate
	}
	if r.status != 0 {
		r.start("")
		r.release()
	}
	connection, buffers, err := r.writer.(http.Hijacker).Hijack()
	r.ended = err == nil
	if err == nil && !r.started && r.token != "" {
		connection = &echoing{Conn: connection, line: []byte(agentHeader + ": " + r.token + "\r\n")}
		buffers.Writer.Reset(connection)
	}
	return connection, buffers, err
}

// CloseNotify is deprecated, but Gin and others still ask for it.
func (r *reply) CloseNotify() <-chan bool { return r.writer.(http.CloseNotifier).CloseNotify() }

func (r *reply) Unwrap() http.ResponseWriter { return r.writer }

// echoing adds the token to the head that a handler writes on a connection that it has taken.
type echoing struct {
	net.Conn
	lock sync.Mutex
	line []byte
}

func (e *echoing) Write(data []byte) (int, error) {
	e.lock.Lock()
	defer e.lock.Unlock()
	at := bytes.IndexByte(data, '\n') + 1
	if e.line == nil || at == 0 {
		return e.Conn.Write(data)
	}
	whole := bytes.Join([][]byte{data[:at], e.line, data[at:]}, nil)
	e.line = nil
	if _, err := e.Conn.Write(whole); err != nil {
		return 0, err
	}
	return len(data), nil
}
