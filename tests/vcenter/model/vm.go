package model

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
)

// VM is a virtual machine.
type VM struct {
	Ref             string
	Name            string
	InstanceUUID    string
	BIOSUUID        string
	On              bool
	Host            *Host
	Disconnected    bool
	DiskUUIDEnabled bool // disk.EnableUUID
	ChangeTracking  bool
	KeyID           string // of the key that encrypts its home, if one does
	GivenUp         bool   // a person has accepted losing its disks
	Controllers     []Controller
	Devices         []Device
	ExtraConfig     map[string]string
	Snapshots       []*Snapshot // parents before their children
	Current         *Snapshot
	Home            Location

	changed time.Time
	move    *Move // while one locks it
}

// Controller is a disk controller.
type Controller struct {
	Key       int32  `json:"key"`
	Type      string `json:"type"`
	BusNumber int32  `json:"busNumber"`
}

type controllerKind struct{ firstKey, buses, units int32 }

var controllerKinds = map[string]controllerKind{
	"IDE":  {firstKey: 200, buses: 2, units: 2},
	"SCSI": {firstKey: 1000, buses: 4, units: 64},
	"SATA": {firstKey: 15000, buses: 4, units: 30},
	"NVME": {firstKey: 31000, buses: 4, units: 64},
}

// VMSpec describes a new VM. All but the name is optional.
type VMSpec struct {
	Name           string
	InstanceUUID   string
	BIOSUUID       string
	On             bool
	Datastore      string
	ChangeTracking bool
	KeyID          string
}

const bootDiskMB = 10240

// CreateVM makes a VM with four SCSI controllers and a boot disk.
func (w *World) CreateVM(spec VMSpec) (*VM, error) {
	vm, err := w.CreateDisklessVM(spec)
	if err != nil {
		return nil, err
	}
	boot := w.CreateDisk(Location{vm.Home.Datastore, vm.homeStem() + ".vmdk"}, bootDiskMB, "")
	boot.KeyID = spec.KeyID
	vm.setDevices([]Device{{
		Key: firstDiskKey, ControllerKey: vm.Controllers[0].Key, File: boot.Running(),
		DiskMode: persistent, Sharing: sharingNone, Boot: true,
	}})
	return vm, nil
}

// CreateDisklessVM makes a VM with only the controllers.
func (w *World) CreateDisklessVM(spec VMSpec) (*VM, error) {
	datastore, err := w.Datastore(spec.Datastore)
	if err != nil {
		return nil, err
	}
	if spec.Name == "" {
		return nil, Invalid("name", "a VM needs a name")
	}
	if len(w.VMsByUUID(spec.InstanceUUID, true)) > 0 {
		return nil, Refuse("AlreadyExists", spec.InstanceUUID, "a VM has the instance UUID %s", spec.InstanceUUID)
	}
	vm := &VM{
		Ref: w.NewRef("vm"), Name: spec.Name, On: spec.On, ChangeTracking: spec.ChangeTracking, KeyID: spec.KeyID,
		InstanceUUID: cmp.Or(spec.InstanceUUID, uuid.NewString()), BIOSUUID: cmp.Or(spec.BIOSUUID, uuid.NewString()),
		Host: w.Hosts[0], DiskUUIDEnabled: true, ExtraConfig: map[string]string{}, Home: datastore.makeFolder(spec.Name), changed: time.Now(),
	}
	scsi := controllerKinds["SCSI"]
	for bus := range scsi.buses {
		vm.Controllers = append(vm.Controllers, Controller{scsi.firstKey + bus, "SCSI", bus})
	}
	w.VMs = append(w.VMs, vm)
	w.InventoryVersion++
	return vm, nil
}

// VM finds a VM by its reference.
func (w *World) VM(ref string) (*VM, error) {
	if vm := find(w.VMs, func(vm *VM) bool { return vm.Ref == ref }); vm != nil {
		return vm, nil
	}
	return nil, NoSuchObject("VirtualMachine", ref)
}

// VMsByUUID finds VMs by their instance or BIOS UUID. A restored copy can share the latter.
func (w *World) VMsByUUID(id string, instance bool) []*VM {
	return slices.DeleteFunc(slices.Clone(w.VMs), func(vm *VM) bool {
		if instance {
			return !strings.EqualFold(vm.InstanceUUID, id)
		}
		return !strings.EqualFold(vm.BIOSUUID, id)
	})
}

// NoSuchObject is the fault for a reference to nothing.
func NoSuchObject(kind, ref string) *Fault {
	return Refuse("ManagedObjectNotFound", kind+":"+ref,
		"the object %s:%s has already been deleted or has not been completely created", kind, ref)
}

// AddController adds a controller, unless the VM has it.
func (vm *VM) AddController(kindName string, bus int32) error {
	kind, known := controllerKinds[kindName]
	if !known {
		return Invalid("type", "a controller's type is SCSI, NVME, SATA or IDE, not %q", kindName)
	}
	if bus < 0 || bus >= kind.buses {
		return Invalid("busNumber", "%s buses are numbered 0 to %d", kindName, kind.buses-1)
	}
	if controller := (Controller{kind.firstKey + bus, kindName, bus}); !slices.Contains(vm.Controllers, controller) {
		vm.Controllers = append(vm.Controllers, controller)
		vm.touch()
	}
	return nil
}

// TrackChanges turns changed block tracking on or off, for the VM and the disks that it has.
func (vm *VM) TrackChanges(on bool) {
	vm.ChangeTracking = on
	for _, device := range vm.Devices {
		device.File.Disk.ChangeTracking = on
	}
	vm.touch()
}

// Encrypt gives the VM's home a key, or none. Its disks keep theirs.
func (vm *VM) Encrypt(keyID string) {
	vm.KeyID = keyID
	vm.touch()
}

// ShowDiskUUIDs sets disk.EnableUUID.
func (vm *VM) ShowDiskUUIDs(on bool) {
	vm.DiskUUIDEnabled = on
	vm.touch()
}

// Rename changes the VM's name, and none of its files'.
func (vm *VM) Rename(name string) {
	vm.Name = name
	vm.touch()
}

// PowerOn starts the VM, which opens its disks.
func (vm *VM) PowerOn() error {
	if err := vm.staleDelta(); err != nil && !vm.On {
		return err
	}
	vm.On = true
	return nil
}

// PowerOff stops a running VM.
func (vm *VM) PowerOff() error {
	if err := vm.reachable(); err != nil {
		return err
	}
	if !vm.On {
		return Refuse("InvalidPowerState", PowerState(false), "VM %s is already powered off", vm.Name)
	}
	vm.On = false
	return nil
}

// PowerState spells a power state as vCenter does.
func PowerState(on bool) string {
	if on {
		return "poweredOn"
	}
	return "poweredOff"
}

// ConnectionState spells the VM's connection state as vCenter does.
func (vm *VM) ConnectionState() string {
	if vm.Disconnected {
		return "disconnected"
	}
	return "connected"
}

// ChangeVersion differs after every change to the configuration.
func (vm *VM) ChangeVersion() string {
	return vm.changed.UTC().Format("2006-01-02T15:04:05.000000Z")
}

// DeviceOf returns the device that holds the disk, or nil.
func (vm *VM) DeviceOf(disk *Disk) *Device {
	return deviceOf(vm.Devices, disk)
}

// Datastores lists those that hold the VM's folder, or a file that it or its snapshots use.
func (vm *VM) Datastores() []*Datastore {
	datastores := []*Datastore{vm.Home.Datastore}
	for _, device := range vm.allDevices() {
		if !slices.Contains(datastores, device.File.Datastore) {
			datastores = append(datastores, device.File.Datastore)
		}
	}
	return datastores
}

// Destroy deletes the VM with every disk that it or its snapshots have, except FCDs marked to outlive it.
func (w *World) Destroy(vm *VM) error {
	disks := vm.disks()
	if err := w.RemoveAllSnapshots(vm, true); err != nil {
		return err
	}
	vm.setDevices(nil)
	for _, disk := range disks {
		if !disk.outlivesVM() {
			disk.DeleteFiles()
		}
	}
	vm.Home.removeFolderIfEmpty()
	w.VMs = slices.DeleteFunc(w.VMs, func(other *VM) bool { return other == vm })
	w.InventoryVersion++
	return nil
}

// MoveStorage moves every file that the VM or its snapshots use into a new folder, under new names.
func (w *World) MoveStorage(vm *VM, to *Datastore) error {
	if err := vm.reachable(); err != nil {
		return err
	}
	for _, device := range vm.allDevices() {
		if err := device.File.missing(); err != nil {
			return err
		}
	}
	oldHome := vm.Home
	vm.Home = to.makeFolder(vm.Name)
	for _, device := range vm.allDevices() {
		vm.moveHome(device.File)
	}
	oldHome.removeFolderIfEmpty()
	if w.Switches.MoveChangesUUID {
		for _, disk := range vm.disks() {
			disk.UUID = newDiskUUID()
			w.Images.adopt(disk, disk.image)
		}
	}
	vm.touch()
	return nil
}

func (vm *VM) moveHome(file *File) {
	if file.Datastore == vm.Home.Datastore && strings.HasPrefix(file.Relative, vm.Home.Relative+"/") {
		return
	}
	file.unlink()
	namesake := cmp.Or(file.Parent, file.imageOf)
	if namesake == nil {
		file.link(vm.nextDiskLocation())
		return
	}
	vm.moveHome(namesake)
	file.link(namesake.Sibling())
}

func (vm *VM) nextDiskLocation() Location {
	return vm.Home.Datastore.numbered(vm.homeStem(), "_%d.vmdk")
}

// homeStem is the path, less any suffix, of the files that are named after the VM.
func (vm *VM) homeStem() string {
	return vm.Home.Relative + "/" + vm.Home.Datastore.friendlyName(vm.Home.Relative)
}

// allDevices lists the live devices, then those of each snapshot.
func (vm *VM) allDevices() []Device {
	devices := slices.Clone(vm.Devices)
	for _, snapshot := range vm.Snapshots {
		devices = append(devices, snapshot.Devices...)
	}
	return devices
}

// disks lists each disk that the VM has or one of its snapshots has frozen, once.
func (vm *VM) disks() []*Disk {
	var disks []*Disk
	for i, device := range vm.allDevices() {
		if held := i < len(vm.Devices) || device.dependent(); held && !slices.Contains(disks, device.File.Disk) {
			disks = append(disks, device.File.Disk)
		}
	}
	return disks
}

// setDevices is the one way to change the device list, so that each disk knows where it last ran, and picks up the
// VM's changed block tracking, which it then keeps.
func (vm *VM) setDevices(devices []Device) {
	vm.Devices = devices
	for _, device := range devices {
		disk := device.File.Disk
		disk.lastRan = device.File
		disk.ChangeTracking = disk.ChangeTracking || vm.ChangeTracking
		if !slices.Contains(disk.users, vm) {
			disk.users = append(disk.users, vm)
		}
	}
	vm.touch()
}

func (vm *VM) touch() {
	vm.changed = vm.changed.Add(time.Microsecond)
}

func (vm *VM) reachable() error {
	if vm.Disconnected {
		return Refuse("HostNotConnected", vm.Ref, "the host of VM %s is not connected", vm.Name)
	}
	if vm.move != nil {
		return Refuse("TaskInProgress", vm.Ref, "a disk of VM %s is being relocated", vm.Name)
	}
	return nil
}
