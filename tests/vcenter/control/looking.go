package control

import (
	"time"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

var lookingRoutes = []Route{
	route("state", "show everything", showState),
	route("breaches", "list the safety rules that have been broken", func(s *sim.State, _ nothing) (any, error) {
		return Breaches{copyOf(s.Journal.Breaches)}, nil
	}),
	route("pending", "list the pending-unregister rows", func(s *sim.State, _ nothing) (any, error) {
		return map[string][]model.PendingRow{"pending": copyOf(s.World.Pending)}, nil
	}),
	route("calls", "list SOAP calls", listCalls),
	route("counts", "count SOAP calls", func(s *sim.State, _ nothing) (any, error) {
		return s.Journal.Counts(), nil
	}),
}

// State is everything that the simulator holds.
type State struct {
	Profile      string             `json:"profile"`
	InstanceUUID string             `json:"instanceUuid"`
	Switches     model.Switches     `json:"switches"`
	Sessions     sim.Sessions       `json:"sessions"`
	Outage       bool               `json:"outage"`
	Volumes      []Volume           `json:"volumes"`
	Pending      []model.PendingRow `json:"pending"`
	VMs          []VM               `json:"vms"`
	Disks        []Disk             `json:"disks"`
	Calls        sim.Counts         `json:"calls"`
	Faults       []sim.Rule         `json:"faults"`
	Breaches     []sim.Breach       `json:"breaches"`
}

// Breaches is that part of the State alone.
type Breaches struct {
	Breaches []sim.Breach `json:"breaches"`
}

func showState(s *sim.State, _ nothing) (any, error) {
	world := s.World
	return State{
		Profile: s.Profile.Name, InstanceUUID: s.InstanceUUID, Switches: world.Switches,
		Sessions: s.Account.Sessions(time.Now()), Outage: s.Outage,
		Volumes: each(world.Volumes, showVolume), Pending: copyOf(world.Pending), VMs: each(world.VMs, showVM),
		Disks: each(world.Disks, func(disk *model.Disk) Disk { return showDisk(world, disk) }),
		Calls: s.Journal.Counts(), Faults: each(s.Rules.Active, valueOf), Breaches: copyOf(s.Journal.Breaches),
	}, nil
}

type callsRequest struct {
	Since  uint   `json:"since"`
	Method string `json:"method"`
	Writes bool   `json:"writes"`
}

// Calls is a part of the call log.
type Calls struct {
	Calls   []sim.Call `json:"calls"`
	LastSeq int        `json:"lastSeq"`
}

func listCalls(s *sim.State, request callsRequest) (any, error) {
	all := s.Journal.Calls
	reply := Calls{Calls: []sim.Call{}, LastSeq: len(all)}
	for _, call := range all[min(request.Since, uint(len(all))):] {
		if (request.Method == "" || request.Method == call.Method) && (call.Write || !request.Writes) {
			reply.Calls = append(reply.Calls, *call)
		}
	}
	return reply, nil
}
