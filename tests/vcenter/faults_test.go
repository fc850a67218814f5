package main

import (
	"testing"

	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/control"
	"volwarden.io/vcenter/sim"
)

// updated says whether an update has reached the only volume.
func (v *vcenter) updated() bool {
	return len(v.state().Volumes[0].Entities) > 0
}

func eachMoment(t *testing.T, name string, test func(v *vcenter, when string, applied bool)) {
	for when, applied := range map[string]bool{"before": false, "after": true} {
		t.Run(name+" "+when, func(t *testing.T) {
			v := startVCenter(t, "9.2")
			v.newVolume("v1")
			test(v, when, applied)
		})
	}
}

func TestEachFaultComesAtItsLevelBeforeOrAfterTheEffect(t *testing.T) {
	for action, want := range map[string]string{
		"soap-fault":   "soap InvalidState",
		"task-error":   "task InvalidState",
		"volume-fault": "volume InvalidState",
		"vanish":       "soap ManagedObjectNotFound",
		"http-503":     "no envelope",
		"drop":         "no envelope",
	} {
		eachMoment(t, action, func(v *vcenter, when string, applied bool) {
			rule := v.rule(fields{"method": "write", "when": when, "do": action, "fault": fields{"type": "InvalidState"}})
			v.equal(v.finish(v.update("v1", entity("POD", "p"))).how, want)
			v.equal(v.updated(), applied)
			v.equal(v.finish(v.update("v1", entity("POD", "p"))).how, "ok")
			v.equal(ask[sim.Rule](v, "fault/get", rule).Fired, 1)
		})
	}
}

func TestARuleSkipsCountsAndKeepsToItsVolume(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.newVolume("v2")
	fault := fields{"type": "CnsFault", "cause": fields{"type": "FileLocked", "message": "locked"}}
	v.rule(fields{"method": "CnsUpdateVolumeMetadata", "volume": "v1", "skip": 1, "count": 2, "do": "volume-fault", "fault": fault})
	for _, want := range []string{"ok", "volume CnsFault", "volume CnsFault", "ok"} {
		v.equal(v.finish(v.update("v2", entity("POD", "p"))).how, "ok")
		ended := v.finish(v.update("v1", entity("POD", "p")))
		v.equal(ended.how, want)
		if ended.fault != nil {
			v.equal(ended.fault.(*cnstypes.CnsFault).FaultCause.LocalizedMessage, "locked")
		}
	}
	var outcomes []string
	for _, call := range ask[control.Calls](v, "calls", fields{"writes": true}).Calls[:4] {
		outcomes = append(outcomes, call.Volumes[0]+" "+call.Outcome)
	}
	v.equal(outcomes, []string{"v2 ok", "v1 ok", "v2 ok", "v1 CnsFault"})
}

func TestAGateParksACallUntilItIsReleasedOrDropped(t *testing.T) {
	for end, want := range map[string]string{"release": "ok", "drop": "no envelope"} {
		eachMoment(t, end, func(v *vcenter, when string, applied bool) {
			gate := v.rule(fields{"method": "write", "when": when, "do": "hold"})
			ended := make(chan ending)
			go func() { ended <- v.finish(v.update("v1", entity("POD", "p"))) }()
			v.equal(ask[sim.Rule](v, "fault/wait", gate).Parked, 1)
			v.equal(v.updated(), applied)
			v.do("fault/"+end, gate)
			v.equal((<-ended).how, want)
			v.equal(v.updated(), applied || end == "release")
		})
	}
}

func TestAGateKeepsATaskRunningAndListed(t *testing.T) {
	for end, want := range map[string]string{"release": "ok", "drop": "task RequestCanceled"} {
		eachMoment(t, end, func(v *vcenter, when string, applied bool) {
			gate := v.rule(fields{"method": "write", "when": when, "do": "hold-task"})
			task := must(v.update("v1", entity("POD", "p")))
			v.do("fault/wait", gate)
			var manager mo.TaskManager
			v.ok(task.Properties(v.Context(), *v.vim.ServiceContent.TaskManager, []string{"recentTask"}, &manager))
			v.equal(manager.RecentTask, []types.ManagedObjectReference{task.Reference()})
			v.equal([]any{must(v.taskInfo(task)).State, v.updated()}, []any{types.TaskInfoStateRunning, applied})
			v.do("fault/"+end, gate)
			v.equal(v.finish(task, nil).how, want)
			v.equal(v.updated(), applied || end == "release")
		})
	}
}

func TestAHeldTaskCanEndInAFault(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	gate := v.rule(fields{"method": "write", "do": "hold-task"})
	task := must(v.update("v1", entity("POD", "p")))
	v.do("fault/wait", gate)
	v.do("fault/fail", fields{"id": gate["id"], "fault": fields{"type": "InvalidState"}})
	v.equal(v.finish(task, nil).how, "volume InvalidState")
	v.equal(v.updated(), false)
}

func TestAnAddInFlightFailsOnceTheChangeVersionHasAdvanced(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm, path := v.newVM("web"), v.newPlainDisk("v1")
	version := v.state().VMs[0].ChangeVersion
	gate := v.rule(fields{"vm": "web", "volume": "v1", "do": "hold"})
	ended := make(chan ending)
	go func() { ended <- v.reconfigure(vm, version, adding(path)) }()
	v.do("fault/wait", gate)
	v.equal(v.reconfigure(vm, version).how, "ok")
	v.do("fault/release", gate)
	v.equal((<-ended).how, "task ConcurrentAccess")
}

func TestADelayedTaskTakesEffectOnlyAtItsEnd(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.do("delay", fields{"taskMs": 3_600_000})
	v.equal(must(v.taskInfo(must(v.update("v1", entity("POD", "p"))))).State, types.TaskInfoStateRunning)
	v.equal(v.updated(), false)
}

func TestAnExpiredSessionHasTwoShapes(t *testing.T) {
	v := startVCenter(t, "9.2")
	vm := v.newVM("web")
	v.do("sessions/expire", nil)
	_, err := vm.Device(t.Context())
	v.equal(endingOf(err).how, "missing NotAuthenticated")
	v.equal(v.reconfigure(vm, "").how, "soap NotAuthenticated")
	v.equal(v.finish(v.update("v1")).how, "soap NotAuthenticated")

	v.do("password", fields{"password": "new"})
	v.equal(endingOf(v.login(v.Password)).how, "soap InvalidLogin")
	v.ok(v.login("new"))
	v.equal(v.state().Sessions, sim.Sessions{Open: 1, Logins: 2, FailedLogins: 1})
}

func TestAnOutageFailsEveryRequestAndChangesNothing(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.do("outage", fields{"on": true})
	v.equal(v.finish(v.update("v1", entity("POD", "p"))).how, "no envelope")
	v.equal(v.updated(), false)
	v.do("outage", fields{"on": false})
	v.equal(v.finish(v.update("v1", entity("POD", "p"))).how, "ok")
}
