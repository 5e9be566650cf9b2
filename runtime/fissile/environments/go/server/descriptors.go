package main

import (
	"log"
	"os"
	"sync"
	"syscall"
)

const (
	neededDescriptors   = 4
	reservedDescriptors = 16
)

var (
	fitness sync.Mutex
	reserve = openDescriptors(reservedDescriptors)
	// Held, so that they are never collected and closed.
	standardFiles = []*os.File{os.Stdout, os.Stderr}
	outputs       []*os.File
)

// lendOutputs gives the function copies of the output. Were it to close descriptor 1 or 2, the next socket would get
// that number, and its caller what C code and the runtime print.
func lendOutputs() {
	for _, file := range standardFiles {
		copied, err := syscall.Dup(int(file.Fd()))
		if err != nil {
			log.Fatal(err)
		}
		syscall.CloseOnExec(copied)
		outputs = append(outputs, os.NewFile(uintptr(copied), file.Name()))
	}
	os.Stdout, os.Stderr = outputs[0], outputs[1]
}

// isFit is false from the time that the function has closed its output, or used up its descriptors. The reserve is
// then given up, for the calls in hand and the request to exit.
func isFit() bool {
	fitness.Lock()
	defer fitness.Unlock()
	if reserve == nil {
		return false
	}
	opened := openDescriptors(neededDescriptors)
	if len(opened) < neededDescriptors || isClosed(outputs[0]) || isClosed(outputs[1]) {
		log.Print("the function has closed its output or used up its file descriptors, so this worker is replaced")
		opened, reserve = append(opened, reserve...), nil
	}
	for _, descriptor := range opened {
		_ = syscall.Close(descriptor)
	}
	return reserve != nil
}

func isClosed(file *os.File) bool {
	_, err := file.Stat()
	return err != nil
}

func openDescriptors(count int) (opened []int) {
	for len(opened) < count {
		descriptor, err := syscall.Open(os.DevNull, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
		if err != nil {
			break
		}
		opened = append(opened, descriptor)
	}
	return opened
}
