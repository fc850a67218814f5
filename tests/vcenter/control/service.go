package control

import (
	"context"
	"reflect"
	"time"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

var serviceRoutes = []Route{
	accountRoute("sessions", "count sessions and logins", func(*sim.Account, nothing) {}),
	accountRoute("sessions/expire", "end every session", func(account *sim.Account, _ nothing) { account.Expire() }),
	accountRoute("password", "change the user's password", setPassword),
	accountRoute("privileges", "limit what the user may do, or lift the limit", setPrivileges),
	accountRoute("unlock", "end a lockout", func(account *sim.Account, _ nothing) { account.Unlock() }),
	route("outage", "answer every request with HTTP 503 (true), or stop doing so (false)", setOutage),
	route("version", "claim to be another release, and end every session", setVersion),
	route("delay", "slow every request and task down, or cut snapshots apart", setDelay),
	{"switches", "show or set the behaviours that VMware's documents leave open", fieldsOf(reflect.TypeFor[model.Switches]()), setSwitches},
}

// accountRoute makes a route that acts on the account and then sums it up.
func accountRoute[Request any](path, help string, act func(*sim.Account, Request)) Route {
	return route(path, help, func(s *sim.State, request Request) (any, error) {
		act(s.Account, request)
		return s.Account.Sessions(time.Now()), nil
	})
}

func setPassword(account *sim.Account, request struct {
	Password string `json:"password" control:"required"`
}) {
	account.Password = request.Password
}

func setPrivileges(account *sim.Account, request struct {
	Only []string `json:"only"`
}) {
	account.Privileges = request.Only
}

func setOutage(s *sim.State, request struct {
	On            bool `json:"on" control:"required"`
	PolicyService bool `json:"policyService"`
}) (any, error) {
	if request.PolicyService {
		s.PolicyOutage = request.On
	} else {
		s.Outage = request.On
	}
	return nothing{}, nil
}

func setVersion(s *sim.State, request struct {
	Version string `json:"version" control:"required"`
	Build   string `json:"build" control:"required"`
}) (any, error) {
	s.Version, s.Build = request.Version, request.Build
	s.Account.Expire()
	return nothing{}, nil
}

func setDelay(s *sim.State, request struct {
	RequestMS         uint32 `json:"requestMs"`
	TaskMS            uint32 `json:"taskMs"`
	SnapshotStaggerMS uint32 `json:"snapshotStaggerMs"`
}) (any, error) {
	s.RequestDelay, s.TaskDelay = milliseconds(request.RequestMS), milliseconds(request.TaskMS)
	s.SnapshotStagger = milliseconds(request.SnapshotStaggerMS)
	return nothing{}, nil
}

func milliseconds(count uint32) time.Duration {
	return time.Duration(count) * time.Millisecond
}

// setSwitches decodes over the current switches, so that those left out stay as they are.
func setSwitches(_ context.Context, s *sim.State, body []byte) (any, error) {
	s.Lock()
	defer s.Unlock()
	switches := s.World.Switches
	if err := decode(body, &switches, nil); err != nil {
		return nil, err
	}
	s.World.SetSwitches(switches)
	return switches, nil
}
