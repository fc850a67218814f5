package service

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
	"volwarden.io/vcenter/wire"
)

// recentTasks is how many finished tasks the task manager lists.
const recentTasks = 200

var descriptionIDs = map[string]string{
	"ReconfigVM_Task":         "VirtualMachine.reconfigure",
	"PowerOffVM_Task":         "VirtualMachine.powerOff",
	"Destroy_Task":            "VirtualMachine.destroy",
	"ConsolidateVMDisks_Task": "VirtualMachine.consolidateDisks",
	"RemoveAllSnapshots_Task": "VirtualMachine.removeAllSnapshots",
	"RemoveSnapshot_Task":     "vm.Snapshot.remove",
	"SearchDatastore_Task":    "host.DatastoreBrowser.search",
	"CnsCreateVolume":         "com.vmware.cns.tasks.createvolume",
	"CnsUpdateVolumeMetadata": "com.vmware.cns.tasks.updatevolume",
	"CnsDeleteVolume":         "com.vmware.cns.tasks.deletevolume",
	"CnsAttachVolume":         "com.vmware.cns.tasks.attachvolume",
	"CnsDetachVolume":         "com.vmware.cns.tasks.detachvolume",
	"CnsRelocateVolume":       "com.vmware.cns.tasks.relocatevolume",
	"CnsCreateSnapshots":      "com.vmware.cns.tasks.createsnapshot",
	"CnsDeleteSnapshots":      "com.vmware.cns.tasks.deletesnapshot",
	"CnsQuerySnapshots":       "com.vmware.cns.tasks.querysnapshots",
	"CnsQueryAsync":           "com.vmware.cns.tasks.queryvolume",
	"CnsUnregisterVolume":     "com.vmware.cns.tasks.unregistervolume",
	"CnsUnregisterVolumeEx":   "com.vmware.cns.tasks.unregistervolume",
}

// manager lists every running task and the latest finished ones, but none that has vanished.
func (ts *tasks) manager(state *sim.State) mo.Reference {
	object := &mo.TaskManager{Self: taskManager, RecentTask: otherTasks(state, "")}
	for _, t := range slices.Concat(ts.finished[max(0, len(ts.finished)-recentTasks):], ts.running) {
		if ts.byRef[t.ref] != nil {
			object.RecentTask = append(object.RecentTask, t.ref)
		}
	}
	return object
}

// otherTasks lists the recent tasks of other clients: those on one VM, or else all.
func otherTasks(state *sim.State, vm string) []reference {
	var refs []reference
	for _, t := range state.OtherTasks {
		if (vm == "" || t.VM == vm) && t.Ended(time.Now().Add(-taskLifetime)) == nil {
			refs = append(refs, taskRef(t.Ref))
		}
	}
	return refs
}

func (s *service) tasksOf(vm *model.VM) []reference {
	refs := otherTasks(s.State, vm.Ref)
	for _, t := range s.tasks.byVM[vm.Ref] {
		refs = append(refs, t.ref)
	}
	return refs
}

func otherTaskObject(other *sim.OtherTask) mo.Reference {
	t := task{
		ref: taskRef(other.Ref), entry: &sim.Call{Method: other.Method, VM: other.VM}, user: other.User,
		started: other.Started, ended: other.Ended(time.Now()),
	}
	return t.object()
}

// object is the task as the property collector reads it. The collector copies values by way of XML and govmomi's
// own types, which would lose ours, so a result is only marked here and put in by fillResult.
func (t *task) object() mo.Reference {
	entity := rootFolder
	if t.entry.VM != "" {
		entity = vmRef(t.entry.VM)
	}
	info := types.TaskInfo{
		Key: t.ref.Value, Task: t.ref, Name: t.entry.Method, Entity: &entity,
		DescriptionId: cmp.Or(descriptionIDs[t.entry.Method], t.entry.Method),
		State:         types.TaskInfoStateRunning, Reason: &types.TaskReasonUser{UserName: t.user},
		QueueTime: t.started, StartTime: &t.started, CompleteTime: t.ended,
		ActivationId: fmt.Sprintf("op-%d", t.entry.Seq), Error: wire.Localized(t.fault), Progress: t.progress(),
	}
	switch {
	case t.fault != nil:
		info.State = types.TaskInfoStateError
	case t.ended != nil:
		info.State = types.TaskInfoStateSuccess
	case t.queued:
		info.State, info.StartTime = types.TaskInfoStateQueued, nil
	}
	info.Result = t.result != nil
	object := &mo.Task{Info: info}
	object.Self = t.ref
	return object
}

// fillResult replaces the mark that object left in one of the task's properties, and unsets a progress of 0.
func (t *task) fillResult(property *types.DynamicProperty, speaksVsan bool) {
	resultFor := func(mark any) any {
		if mark == true && (speaksVsan || !t.cns) {
			return t.result
		}
		return nil
	}
	if info, whole := property.Val.(types.TaskInfo); whole {
		info.Result = resultFor(info.Result)
		property.Val = info
	} else if property.Name == "info.result" {
		property.Val = resultFor(property.Val)
	} else if property.Name == "info.progress" && property.Val == int32(0) {
		property.Val = nil
	}
}
