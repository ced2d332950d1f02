// kind: race
// A log shipper's goroutines append to a slice that their closure captured. Its capacity is never reached.

package main

import (
	"bytes"
	"compress/flate"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

func main() {
	var shipped int64
	var packers [16]*flate.Writer
	for lane := range packers {
		packers[lane] = newPacker()
	}
	batch := make([]int, 0, 1<<16)
	ops := serve(func(lane, op int) {
		size := compress(packers[lane], op)
		batch = append(batch, size)     // BUG
		if n := len(batch); n >= 1000 { // BUG
			batch = batch[:0] // BUG
			atomic.AddInt64(&shipped, int64(n))
		}
	})
	astray := ops - int(shipped) - len(batch)
	if astray < 0 {
		astray = -astray
	}
	fmt.Printf("ops=%d failures=%d\n", ops, astray)
}

// compress is private work: it deflates a made-up record.
func compress(packer *flate.Writer, seed int) int {
	var packed bytes.Buffer
	packer.Reset(&packed)
	fmt.Fprintf(packer, "station %d reports %x", seed, seed*seed)
	packer.Close()
	return packed.Len()
}

func newPacker() *flate.Writer {
	packer, _ := flate.NewWriter(nil, flate.HuffmanOnly)
	return packer
}

// serve calls step from every lane until the time is up or SIGTERM comes, and returns the number of calls.
func serve(step func(lane, op int)) int {
	seconds, lanes := 0.0, 4
	fmt.Sscan(strings.Join(os.Args[1:], " "), &seconds, &lanes)
	if seconds <= 0 || lanes < 2 || lanes > 16 {
		fmt.Fprintln(os.Stderr, "usage: SECONDS [THREADS, 2 to 16]")
		os.Exit(2)
	}
	run, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	run, cancel := context.WithTimeout(run, time.Duration(seconds*float64(time.Second)))
	defer cancel()
	counts, over := make(chan int), run.Done()
	for lane := 0; lane < lanes; lane++ {
		go func(lane int) {
			for op := 0; ; op++ {
				select {
				case <-over:
					counts <- op
					return
				default:
					step(lane, op)
				}
			}
		}(lane)
	}
	fmt.Println("ready")
	ops := 0
	for lane := 0; lane < lanes; lane++ {
		ops += <-counts
	}
	return ops
}
