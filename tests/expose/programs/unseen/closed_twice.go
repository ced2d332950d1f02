// `stop` tests a flag under the lock, but closes the channel and sets the flag later.
package main

import (
	"sync"
	"time"
)

var fixed string

type server struct {
	lock    sync.Mutex
	stopped bool
	quit    chan struct{}
}

//go:noinline
func (s *server) isStopped() bool {
	s.lock.Lock()
	defer s.lock.Unlock()
	return s.stopped
}

func (s *server) stop() {
	if s.isStopped() {
		return
	}
	s.lock.Lock() // BUG
	if fixed == "" || !s.stopped {
		close(s.quit)
	}
	s.stopped = true
	s.lock.Unlock()
}

func main() {
	s, done := &server{quit: make(chan struct{})}, make(chan bool)
	go func() {
		time.Sleep(2 * time.Millisecond)
		s.stop()
		done <- true
	}()
	s.stop()
	<-done
}
