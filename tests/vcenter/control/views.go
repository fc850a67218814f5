package control

import (
	"maps"

	"volwarden.io/vcenter/model"
)

// This file holds the shapes of replies. They are copies, so they can be encoded without the lock, and their lists
// are never null.

// each converts a list.
func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func copyOf[T any](items []T) []T {
	return append([]T{}, items...)
}

func valueOf[T any](pointer *T) T {
	return *pointer
}

func vmRef(vm *model.VM) string {
	return vm.Ref
}

func snapshotRef(snapshot *model.Snapshot) string {
	if snapshot == nil {
		return ""
	}
	return snapshot.Ref
}

// Volume is a CNS volume.
type Volume struct {
	ID              string                 `json:"id"`
	Name            string                 `json:"name"`
	Type            string                 `json:"type"`
	CapacityMB      int64                  `json:"capacityMb"`
	Datastore       string                 `json:"datastore"`
	DatastoreURL    string                 `json:"datastoreUrl"`
	Path            string                 `json:"path"`
	DiskUUID        string                 `json:"diskUuid"`
	StoragePolicyID string                 `json:"storagePolicyId"`
	Health          string                 `json:"health"`
	Compliance      string                 `json:"compliance"`
	AttachedTo      []string               `json:"attachedTo"`
	Clusters        []model.Cluster        `json:"clusters"`
	Entities        []model.Entity         `json:"entities"`
	Snapshots       []model.VolumeSnapshot `json:"snapshots"`
}

func showVolume(volume *model.Volume) Volume {
	disk, file := volume.Disk, volume.Disk.Running()
	return Volume{
		ID: volume.ID, Name: volume.Name, Type: volume.Type, CapacityMB: disk.CapacityMB,
		Datastore: file.Datastore.Name, DatastoreURL: file.Datastore.URL, Path: file.Path(), DiskUUID: disk.UUID,
		StoragePolicyID: volume.PolicyID, Health: volume.Health(), Compliance: volume.Compliance(),
		AttachedTo: each(disk.AttachedTo(), vmRef),
		Clusters:   copyOf(volume.Clusters), Entities: each(volume.Entities, showEntity),
		Snapshots: each(disk.FCD.Snapshots, valueOf),
	}
}

func showEntity(entity model.Entity) model.Entity {
	labels := map[string]string{}
	maps.Copy(labels, entity.Labels)
	return model.Entity{EntityKey: entity.EntityKey, Labels: labels, Refers: copyOf(entity.Refers)}
}

// VM is a virtual machine.
type VM struct {
	Moref               string             `json:"moref"`
	Name                string             `json:"name"`
	InstanceUUID        string             `json:"instanceUuid"`
	BIOSUUID            string             `json:"biosUuid"`
	Host                string             `json:"host"`
	DiskUUIDEnabled     bool               `json:"diskUuidEnabled"`
	PowerState          string             `json:"powerState"`
	ConnectionState     string             `json:"connectionState"`
	ChangeVersion       string             `json:"changeVersion"`
	ConsolidationNeeded bool               `json:"consolidationNeeded"`
	ChangeTracking      bool               `json:"changeTracking"`
	KeyID               string             `json:"keyId"`
	Controllers         []model.Controller `json:"controllers"`
	Disks               []Device           `json:"disks"`
	CurrentSnapshot     string             `json:"currentSnapshot"`
	Snapshots           []Snapshot         `json:"snapshots"`
}

func showVM(vm *model.VM) VM {
	return VM{
		Moref: vm.Ref, Name: vm.Name, InstanceUUID: vm.InstanceUUID, BIOSUUID: vm.BIOSUUID,
		PowerState: model.PowerState(vm.On), ConnectionState: vm.ConnectionState(), ChangeVersion: vm.ChangeVersion(),
		ConsolidationNeeded: vm.ConsolidationNeeded(), Controllers: copyOf(vm.Controllers),
		ChangeTracking: vm.ChangeTracking, KeyID: vm.KeyID, Host: vm.Host.Name, DiskUUIDEnabled: vm.DiskUUIDEnabled,
		Disks: each(vm.Devices, showDevice), CurrentSnapshot: snapshotRef(vm.Current), Snapshots: each(vm.Snapshots, showSnapshot),
	}
}

// Snapshot is a VM snapshot.
type Snapshot struct {
	Moref      string   `json:"moref"`
	Name       string   `json:"name"`
	Parent     string   `json:"parent"`
	Payload    string   `json:"payload"`
	PowerState string   `json:"powerState"`
	Disks      []Device `json:"disks"`
}

func showSnapshot(snapshot *model.Snapshot) Snapshot {
	return Snapshot{
		Moref: snapshot.Ref, Name: snapshot.Name, Parent: snapshotRef(snapshot.Parent), Payload: snapshot.Payload,
		PowerState: model.PowerState(snapshot.On), Disks: each(snapshot.Devices, showDevice),
	}
}

// Device is a disk in a slot.
type Device struct {
	Key              int32    `json:"key"`
	ControllerKey    int32    `json:"controllerKey"`
	UnitNumber       int32    `json:"unitNumber"`
	Path             string   `json:"path"`
	Chain            []string `json:"chain"`
	DiskUUID         string   `json:"diskUuid"`
	FCDID            string   `json:"fcdId"`
	OriginalVolumeID string   `json:"originalVolumeId"`
	DiskMode         string   `json:"diskMode"`
	Sharing          string   `json:"sharing"`
	StoragePolicyID  string   `json:"storagePolicyId"`
	KeyID            string   `json:"keyId"`
	Boot             bool     `json:"boot"`
}

func showDevice(device model.Device) Device {
	disk := device.File.Disk
	return Device{
		Key: device.Key, ControllerKey: device.ControllerKey, UnitNumber: device.UnitNumber,
		Path: device.File.Path(), Chain: each(device.File.ShownChain(), (*model.File).Path),
		DiskUUID: disk.UUID, FCDID: disk.FCDID(), OriginalVolumeID: disk.OriginalID, KeyID: disk.KeyID,
		DiskMode: device.DiskMode, Sharing: device.Sharing, StoragePolicyID: device.PolicyID, Boot: device.Boot,
	}
}

// Disk is a disk, wherever it is.
type Disk struct {
	Contents
	DiskUUID          string   `json:"diskUuid"`
	OriginalVolumeID  string   `json:"originalVolumeId"`
	FCDID             string   `json:"fcdId"`
	InCNS             bool     `json:"inCns"`
	Files             []File   `json:"files"`
	AttachedTo        []string `json:"attachedTo"`
	RetainedBy        []string `json:"retainedBy"`
	ChangeTracking    bool     `json:"changeTracking"`
	LinkedClone       bool     `json:"linkedClone"`
	KeepAfterDeleteVM bool     `json:"keepAfterDeleteVm"`
	KeyID             string   `json:"keyId"`
	GivenUp           bool     `json:"givenUp"`
}

func showDisk(world *model.World, disk *model.Disk) Disk {
	return Disk{
		Contents: showContents(disk), DiskUUID: disk.UUID, OriginalVolumeID: disk.OriginalID, FCDID: disk.FCDID(),
		InCNS: world.Listed(disk.FCDID()) != nil, Files: each(disk.Files, showFile),
		AttachedTo: each(disk.AttachedTo(), vmRef), RetainedBy: each(disk.RetainedBy(), snapshotRef),
		ChangeTracking: disk.ChangeTracking, LinkedClone: disk.LinkedClone, KeyID: disk.KeyID, GivenUp: disk.GivenUp,
		KeepAfterDeleteVM: disk.FCD != nil && disk.FCD.KeepAfterDeleteVM,
	}
}

// Contents are what a guest would read from a disk's running point.
type Contents struct {
	Token string `json:"token"`
	Path  string `json:"path"`
	Lost  bool   `json:"lost"`
}

func showContents(disk *model.Disk) Contents {
	return Contents{Token: disk.Running().Read(), Path: disk.Running().Path(), Lost: disk.Lost()}
}

// File is one file of a disk, with the token that was written to that file itself.
type File struct {
	Path      string `json:"path"`
	Parent    string `json:"parent"`
	Token     string `json:"token"`
	Abandoned bool   `json:"abandoned"`
}

func showFile(file *model.File) File {
	shown := File{Path: file.Path(), Token: file.Token, Abandoned: file.Abandoned}
	if file.Parent != nil {
		shown.Parent = file.Parent.Path()
	}
	return shown
}
