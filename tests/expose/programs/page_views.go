// Two goroutines add to a total with no lock.
package main

import (
	"os"
	"sync"
	"time"
)

var fixed string

type site struct {
	lock  sync.Mutex
	views int
}

//go:noinline
func (s *site) count(views int) {
	if fixed != "" {
		s.lock.Lock()
		defer s.lock.Unlock()
	}
	s.views += views // BUG
}

func main() {
	var done sync.WaitGroup
	s := &site{}
	for i := 0; i < 2; i++ {
		done.Add(1)
		go func(i int) {
			defer done.Done()
			time.Sleep(time.Duration(i) * 3 * time.Millisecond)
			s.count(10)
		}(i)
	}
	done.Wait()
	if s.views != 20 {
		os.Exit(1)
	}
}
