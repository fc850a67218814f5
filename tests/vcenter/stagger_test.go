package main

import (
	"slices"
	"testing"
	"time"

	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
)

func (v *vcenter) cut(id string) *object.Task {
	return must(v.cns.CreateSnapshots(v.Context(), []cnstypes.CnsSnapshotCreateSpec{{VolumeId: cnstypes.CnsVolumeId{Id: id}}}))
}

func TestSnapshotsThatAreAskedForTogetherAreCutApart(t *testing.T) {
	const gap = 100 * time.Millisecond
	v := startVCenter(t, "9.2")
	v.do("delay", fields{"snapshotStaggerMs": gap.Milliseconds()})
	var tasks []*object.Task
	for _, id := range []string{"v1", "v2", "v3"} {
		v.newVolume(id)
		tasks = append(tasks, v.cut(id))
	}
	cuts := []time.Time{ask[model.VolumeSnapshot](v, "volume/snapshot", fields{"volume": "v1"}).Created}
	for _, task := range tasks {
		cuts = append(cuts, v.finish(task, nil).result.(*cnstypes.CnsSnapshotCreateResult).Snapshot.CreateTime)
	}
	slices.SortFunc(cuts, time.Time.Compare)
	for i, later := range cuts[1:] {
		if apart := later.Sub(cuts[i]); apart < gap {
			t.Errorf("cuts %d and %d are %v apart", i, i+1, apart)
		}
	}
}

func TestASnapshotThatWaitsItsTurnIsCutWhenItsTaskEnds(t *testing.T) {
	v := startVCenter(t, "9.2")
	v.newVolume("v1")
	v.do("delay", fields{"snapshotStaggerMs": 3_600_000})
	v.equal(v.finish(v.cut("v1"), nil).how, "ok")
	waiting := v.cut("v1")
	v.equal(must(v.taskInfo(waiting)).State, types.TaskInfoStateRunning)
	v.equal(len(v.state().Volumes[0].Snapshots), 1)
	v.do("delay", nil)
	v.equal(v.finish(waiting, nil).how, "ok")
	v.equal(len(v.state().Volumes[0].Snapshots), 2)
}
