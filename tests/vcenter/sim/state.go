// Package sim is the state that the SOAP service and the control API share: the model, the account, the call log
// and the trouble that a test has arranged.
package sim

import (
	"sync"
	"time"

	"github.com/google/uuid"

	"volwarden.io/vcenter/model"
)

// State is one simulator. Its one lock covers everything in it, and is never held while waiting.
type State struct {
	sync.Mutex
	Profile model.Profile
	// InstanceUUID tells this vCenter from any other.
	InstanceUUID string
	// Version and Build are what it says of itself, which need not be the profile's.
	Version, Build string
	World          *model.World
	Account        *Account
	Journal        Journal
	Rules          Rules

	// OtherTasks are those that other users have started, oldest first.
	OtherTasks []*OtherTask

	Outage bool
	// PolicyOutage fails the queries that ask the storage policy service.
	PolicyOutage bool
	RequestDelay time.Duration
	TaskDelay    time.Duration
	// SnapshotStagger is the least time between two cuts.
	SnapshotStagger time.Duration
	lastCut         time.Time
}

// New returns an empty simulator.
func New(profile model.Profile, password string) *State {
	return &State{
		Profile: profile, Version: profile.Version, Build: profile.Build,
		InstanceUUID: uuid.NewString(), World: model.NewWorld(profile.Defaults()), Account: NewAccount(password),
	}
}

// Locked runs f under the lock.
func (s *State) Locked(f func()) {
	s.Lock()
	defer s.Unlock()
	f()
}

// InTurn runs a cut under the lock, once the last one is SnapshotStagger ago. A new stagger applies to those that wait.
func (s *State) InTurn(cut func()) {
	const recheck = 50 * time.Millisecond
	for {
		var wait time.Duration
		s.Locked(func() {
			if wait = time.Until(s.lastCut.Add(s.SnapshotStagger)); wait <= 0 {
				cut()
				s.lastCut = time.Now()
			}
		})
		if wait <= 0 {
			return
		}
		time.Sleep(min(wait, recheck))
	}
}
