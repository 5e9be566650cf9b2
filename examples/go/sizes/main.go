package main

import (
	"fmt"
	"net/http"
	"strconv"

	"github.com/dustin/go-humanize"
)

func Handler(w http.ResponseWriter, r *http.Request) {
	bytes, _ := strconv.ParseUint(r.URL.Query().Get("bytes"), 10, 64)
	fmt.Fprintln(w, humanize.Bytes(bytes))
}
