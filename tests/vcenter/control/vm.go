package control

import (
	"cmp"
	"strings"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

var vmRoutes = []Route{
	route("vm/create", "make a VM with a boot disk", createVM),
	vmRoute("vm/get", "show a VM", func(*model.World, *model.VM, namesVM) error { return nil }),
	vmRoute("vm/add-controller", "add a SCSI, NVME, SATA or IDE controller", addController),
	vmRoute("vm/set", "set a VM's name, host, key or flags, or give its disks up", setVM),
	vmRoute("vm/power", "power a VM on (true) or off (false)", power),
	vmRoute("vm/connect", "connect (true) or disconnect (false) a VM's host", connect),
	vmRoute("vm/snapshot", "snapshot a VM", takeSnapshot),
	vmRoute("vm/revert", "revert a VM to a snapshot", revert),
	vmRoute("vm/remove-snapshot", "delete a VM snapshot", removeSnapshot),
	vmRoute("vm/consolidate", "merge the deltas that no snapshot needs", consolidate),
	vmRoute("vm/promote-disk", "replace a VM's delta with a whole disk in its folder", promoteDisk),
	vmRoute("vm/move", "move a VM's files to a datastore, renaming them", moveStorage),
	route("vm/destroy", "delete a VM with its plain disks", destroyVM),
	vmRoute("vm/attach", "attach a volume through CNS, as the stock driver does", attach),
	vmRoute("vm/detach", "detach a volume through CNS, as the stock driver does", detach),
	vmRoute("vm/add-disk", "add a file to a VM by hand", addDisk),
	vmRoute("vm/remove-disk", "remove a disk from a VM by hand, keeping its file", removeDisk),
}

// namesVM is the part of a request that names a VM.
type namesVM struct {
	VM string `json:"vm" control:"required"`
}

func (n namesVM) vm(world *model.World) (*model.VM, error) {
	return one("VM", n.VM, world.VMs, func(vm *model.VM) bool {
		return vm.Ref == n.VM || strings.EqualFold(vm.InstanceUUID, n.VM) || vm.Name == n.VM
	})
}

type vmRequest interface {
	vm(*model.World) (*model.VM, error)
}

// vmRoute makes a route that acts on the request's VM and then shows it.
func vmRoute[Request vmRequest](path, help string, act func(*model.World, *model.VM, Request) error) Route {
	return route(path, help, func(s *sim.State, request Request) (any, error) {
		vm, err := request.vm(s.World)
		if err != nil {
			return nil, err
		}
		if err := act(s.World, vm, request); err != nil {
			return nil, err
		}
		return showVM(vm), nil
	})
}

func createVM(s *sim.State, request struct {
	Name           string `json:"name" control:"required"`
	InstanceUUID   string `json:"instanceUuid"`
	BIOSUUID       string `json:"biosUuid"`
	On             bool   `json:"on"`
	Datastore      string `json:"datastore"`
	ChangeTracking bool   `json:"changeTracking"`
	KeyID          string `json:"keyId"`
}) (any, error) {
	vm, err := s.World.CreateVM(model.VMSpec(request))
	if err != nil {
		return nil, err
	}
	return showVM(vm), nil
}

func destroyVM(s *sim.State, request struct {
	namesVM
	GivenUp bool `json:"givenUp"`
}) (any, error) {
	vm, err := request.vm(s.World)
	if err != nil {
		return nil, err
	}
	breaches := vm.DestroyBreaches()
	if err := s.World.Destroy(vm); err != nil {
		return nil, err
	}
	if !request.GivenUp {
		s.Journal.ReportUncalled(breaches...)
	}
	return nothing{}, nil
}

func setVM(world *model.World, vm *model.VM, request struct {
	namesVM
	KeyID           *string `json:"keyId"`
	ChangeTracking  *bool   `json:"changeTracking"`
	GivenUp         *bool   `json:"givenUp"`
	DiskUUIDEnabled *bool   `json:"diskUuidEnabled"`
	Name            string  `json:"name"`
	Host            string  `json:"host"`
}) error {
	host, err := world.Host(cmp.Or(request.Host, vm.Host.Name))
	if err != nil {
		return err
	}
	vm.Host = host
	if request.Name != "" {
		vm.Rename(request.Name)
	}
	if request.DiskUUIDEnabled != nil {
		vm.ShowDiskUUIDs(*request.DiskUUIDEnabled)
	}
	if request.KeyID != nil {
		vm.Encrypt(*request.KeyID)
	}
	if request.ChangeTracking != nil {
		vm.TrackChanges(*request.ChangeTracking)
	}
	vm.GivenUp = *cmp.Or(request.GivenUp, &vm.GivenUp)
	return nil
}

func addController(_ *model.World, vm *model.VM, request struct {
	namesVM
	Type      string `json:"type" control:"required"`
	BusNumber int32  `json:"busNumber"`
}) error {
	return vm.AddController(request.Type, request.BusNumber)
}

func power(_ *model.World, vm *model.VM, request struct {
	namesVM
	On bool `json:"on" control:"required"`
}) error {
	if request.On {
		return vm.PowerOn()
	}
	vm.On = false
	return nil
}

func connect(_ *model.World, vm *model.VM, request struct {
	namesVM
	Connected bool `json:"connected" control:"required"`
}) error {
	vm.Disconnected = !request.Connected
	return nil
}

func takeSnapshot(world *model.World, vm *model.VM, request struct {
	namesVM
	Name       string `json:"name" control:"required"`
	Payload    string `json:"payload"`
	Memory     bool   `json:"memory"`
	AgeMinutes uint32 `json:"ageMinutes"`
}) error {
	snapshot, err := world.TakeSnapshot(vm, request.Name, request.Payload, request.Memory)
	if err == nil {
		snapshot.Created = minutesAgo(request.AgeMinutes)
	}
	return err
}

// namesSnapshot is the part of a request that names a VM and one of its snapshots.
type namesSnapshot struct {
	namesVM
	Snapshot string `json:"snapshot" control:"required"`
}

func (n namesSnapshot) snapshot(vm *model.VM) (*model.Snapshot, error) {
	return one("snapshot", n.Snapshot, vm.Snapshots, func(s *model.Snapshot) bool {
		return s.Ref == n.Snapshot || s.Name == n.Snapshot
	})
}

func revert(world *model.World, vm *model.VM, request namesSnapshot) error {
	snapshot, err := request.snapshot(vm)
	if err != nil {
		return err
	}
	return world.Revert(snapshot)
}

func removeSnapshot(world *model.World, vm *model.VM, request struct {
	namesSnapshot
	Children          bool `json:"children"`
	SkipConsolidation bool `json:"skipConsolidation"`
}) error {
	snapshot, err := request.snapshot(vm)
	if err != nil {
		return err
	}
	return world.RemoveSnapshot(snapshot, request.Children, !request.SkipConsolidation)
}

func consolidate(world *model.World, vm *model.VM, _ namesVM) error {
	return world.Consolidate(vm)
}

func moveStorage(world *model.World, vm *model.VM, request struct {
	namesVM
	Datastore string `json:"datastore" control:"required"`
}) error {
	datastore, err := world.Datastore(request.Datastore)
	if err != nil {
		return err
	}
	return world.MoveStorage(vm, datastore)
}

type vmDiskRequest struct {
	namesVM
	namesDisk
}

func attach(world *model.World, vm *model.VM, request struct {
	vmDiskRequest
	model.Placement
}) error {
	_, err := world.Attach(request.volumeID(world), vm, request.Placement)
	return err
}

func detach(world *model.World, vm *model.VM, request vmDiskRequest) error {
	return world.Detach(request.volumeID(world), vm)
}

func addDisk(world *model.World, vm *model.VM, request struct {
	namesVM
	Path string `json:"path" control:"required"`
	model.Placement
}) error {
	return world.Reconfigure(vm, model.Change{Add: []model.Addition{{Placement: request.Placement, Path: request.Path}}})
}

func removeDisk(world *model.World, vm *model.VM, request vmDiskRequest) error {
	disk, err := request.disk(world)
	if err != nil {
		return err
	}
	return world.RemoveDisk(vm, disk)
}

func promoteDisk(world *model.World, vm *model.VM, request vmDiskRequest) error {
	disk, err := request.disk(world)
	if err != nil {
		return err
	}
	return world.Promote(vm, disk)
}
