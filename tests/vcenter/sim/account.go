package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"volwarden.io/vcenter/model"
)

// The spellings of the one user's name.
const (
	User        = "volwarden@vsphere.local"
	SessionUser = `VSPHERE.LOCAL\volwarden`
	bareUser    = "volwarden"
)

// The default lockout policy of vCenter's single sign-on.
const (
	lockoutFailures = 5
	lockoutWindow   = 180 * time.Second
	lockoutDuration = 300 * time.Second
)

// Account is the user, and the sessions that it has open.
type Account struct {
	Password string
	// Privileges are what the user has beyond the Read-only role. Nil means everything.
	Privileges []string

	sessions       map[string]bool
	logins         int
	failedLogins   int
	recentFailures []time.Time
	lockedUntil    time.Time
}

// Sessions sums up an account.
type Sessions struct {
	Open         int  `json:"open"`
	Logins       int  `json:"logins"`
	FailedLogins int  `json:"failedLogins"`
	Locked       bool `json:"locked"`
}

// NewAccount returns an account with no session.
func NewAccount(password string) *Account {
	return &Account{Password: password, sessions: map[string]bool{}}
}

// Login opens a session and returns its key. A locked account fails just as a wrong password does.
func (a *Account) Login(user, password string, now time.Time) (string, error) {
	known := slices.ContainsFunc([]string{User, SessionUser, bareUser}, func(name string) bool {
		return strings.EqualFold(name, user)
	})
	if !known || password != a.Password || now.Before(a.lockedUntil) {
		a.failedLogins++
		if known {
			a.countFailure(now)
		}
		return "", model.Refuse("InvalidLogin", "", "Cannot complete login due to an incorrect user name or password.")
	}
	key := uuid.NewString()
	a.sessions[key] = true
	a.logins++
	return key, nil
}

func (a *Account) countFailure(now time.Time) {
	stale := func(failure time.Time) bool { return now.Sub(failure) > lockoutWindow }
	a.recentFailures = append(slices.DeleteFunc(a.recentFailures, stale), now)
	if len(a.recentFailures) >= lockoutFailures {
		a.lockedUntil = now.Add(lockoutDuration)
	}
}

// Authorize refuses a call that needs a privilege which the user lacks.
func (a *Account) Authorize(needed []string) error {
	for _, privilege := range needed {
		if a.Privileges != nil && !slices.Contains(a.Privileges, privilege) {
			return model.Refuse("NoPermission", privilege, "Permission to perform this operation was denied.")
		}
	}
	return nil
}

// Unlock ends a lockout, as an administrator can.
func (a *Account) Unlock() {
	a.recentFailures, a.lockedUntil = nil, time.Time{}
}

// IsOpen says whether the session may be used.
func (a *Account) IsOpen(key string) bool {
	return a.sessions[key]
}

// Logout closes one session.
func (a *Account) Logout(key string) {
	delete(a.sessions, key)
}

// Expire closes every session.
func (a *Account) Expire() {
	clear(a.sessions)
}

// Sessions sums up the account.
func (a *Account) Sessions(now time.Time) Sessions {
	return Sessions{len(a.sessions), a.logins, a.failedLogins, now.Before(a.lockedUntil)}
}
