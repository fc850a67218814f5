// Package model is what a vCenter holds and does: datastores, disks with their delta chains, VMs with their
// snapshots, and the CNS catalogue. It knows nothing of SOAP or HTTP, and its caller does the locking.
package model

import (
	"fmt"
	"math/rand/v2"

	"github.com/google/uuid"
)

// Datacenter is the name of the only datacenter.
const Datacenter = "dc1"

// World is one vCenter's contents.
type World struct {
	Switches   Switches
	Images     Images
	Hosts      []*Host
	Datastores []*Datastore
	Disks      []*Disk
	VMs        []*VM
	Volumes    []*Volume // in order of registration
	Pending    []PendingRow
	Fields     []*Field
	Moves      Moves
	// InventoryVersion advances whenever a VM, VM snapshot, host, datastore or other client's task comes or goes.
	InventoryVersion int

	disksByID map[string]*Disk // by every id that a disk ever had
	fcds      map[string]*Disk
	volumes   map[string]*Volume
	lastRef   int
}

// NewWorld returns a vCenter with one host and three empty datastores.
func NewWorld(switches Switches) *World {
	w := &World{
		Switches:  switches,
		disksByID: map[string]*Disk{},
		fcds:      map[string]*Disk{},
		volumes:   map[string]*Volume{},
		// A reference sent to the wrong one of several simulators should find nothing.
		lastRef: rand.IntN(1_000_000) * 1000,
	}
	w.addHost("esx1", "")
	w.addDatastore("datastore1", "VMFS")
	w.addDatastore("datastore2", "VMFS")
	w.addDatastore("vsanDatastore", "vsan")
	return w
}

// NewRef returns an unused managed object reference, such as vm-42.
func (w *World) NewRef(prefix string) string {
	w.lastRef++
	return fmt.Sprintf("%s-%d", prefix, w.lastRef)
}

// newDiskUUID has the prefix and the mixed case of a real one.
func newDiskUUID() string {
	return "6000C29" + uuid.NewString()[7:]
}

func newContentID() string {
	return fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64())
}

// find returns the first item that matches, or nil.
func find[T any](items []*T, matches func(*T) bool) *T {
	for _, item := range items {
		if matches(item) {
			return item
		}
	}
	return nil
}
