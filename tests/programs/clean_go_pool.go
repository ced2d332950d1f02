// kind: clean
// A telemetry relay shares plain integers through sync/atomic, and recycles its compressors through a sync.Pool.

package main

import (
	"bytes"
	"compress/flate"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

type encoder struct {
	packer *flate.Writer
	owner  int
}

func main() {
	var relayed, largest, mixedUp int64
	pool := sync.Pool{New: func() any { return &encoder{packer: newPacker()} }}
	ops := serve(func(lane, op int) {
		borrowed := pool.Get().(*encoder)
		borrowed.owner = lane
		size := int64(compress(borrowed.packer, op))
		if borrowed.owner != lane {
			atomic.AddInt64(&mixedUp, 1)
		}
		pool.Put(borrowed)
		mark := atomic.AddInt64(&relayed, 1) + size
		for seen := atomic.LoadInt64(&largest); mark > seen; seen = atomic.LoadInt64(&largest) {
			atomic.CompareAndSwapInt64(&largest, seen, mark)
		}
	})
	fmt.Printf("ops=%d failures=%d\n", ops, int64(ops)-relayed+mixedUp)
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
