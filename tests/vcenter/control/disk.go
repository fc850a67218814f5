package control

import (
	"cmp"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

var diskRoutes = []Route{
	route("disk/create", "make a plain VMDK", createDisk),
	diskRoute("disk/get", "show a disk, in CNS or not", func(*model.World, *model.Disk, namesDisk) error { return nil }),
	diskRoute("disk/set", "set a disk's flags, key, size or age, or give it up", setFlags),
	diskRoute("disk/delete", "delete a disk's files by hand", deleteFiles),
	diskRoute("disk/copy", "leave a stray copy or delta of a disk", copyFile),
	diskRoute("disk/move", "move a disk's running file by hand", moveFile),
}

// namesDisk is the part of a request that names a disk.
type namesDisk struct {
	Volume string `json:"volume" control:"required"`
}

func (n namesDisk) disk(world *model.World) (*model.Disk, error) {
	return world.Disk(n.Volume)
}

// volumeID is the id that the disk has now, or else the name as it was given, for CNS to refuse.
func (n namesDisk) volumeID(world *model.World) string {
	if disk, err := n.disk(world); err == nil && disk.FCD != nil {
		return disk.FCD.ID
	}
	return n.Volume
}

type diskRequest interface {
	disk(*model.World) (*model.Disk, error)
}

// diskRoute makes a route that acts on the request's disk and then shows it.
func diskRoute[Request diskRequest](path, help string, act func(*model.World, *model.Disk, Request) error) Route {
	return route(path, help, func(s *sim.State, request Request) (any, error) {
		disk, err := request.disk(s.World)
		if err != nil {
			return nil, err
		}
		if err := act(s.World, disk, request); err != nil {
			return nil, err
		}
		return showDisk(s.World, disk), nil
	})
}

func createDisk(s *sim.State, request struct {
	Path       string `json:"path"`
	CapacityMB uint32 `json:"capacityMb"`
	Token      string `json:"token"`
}) (any, error) {
	location, err := s.World.Vacant(cmp.Or(request.Path, s.World.Datastores[0].UniqueLocation("kubevols").Path()))
	if err != nil {
		return nil, err
	}
	disk := s.World.CreateDisk(location, cmp.Or(int64(request.CapacityMB), model.DefaultCapacityMB), request.Token)
	return showDisk(s.World, disk), nil
}

func setFlags(_ *model.World, disk *model.Disk, request struct {
	namesDisk
	ChangeTracking     *bool   `json:"changeTracking"`
	LinkedClone        *bool   `json:"linkedClone"`
	KeepAfterDeleteVM  *bool   `json:"keepAfterDeleteVm"`
	RelocationDisabled *bool   `json:"relocationDisabled"`
	GivenUp            *bool   `json:"givenUp"`
	KeyID              *string `json:"keyId"`
	CapacityMB         uint32  `json:"capacityMb"`
	AgeMinutes         *uint32 `json:"ageMinutes"`
}) error {
	if disk.FCD == nil && (request.KeepAfterDeleteVM != nil || request.RelocationDisabled != nil || request.AgeMinutes != nil) {
		return model.Refuse("InvalidState", request.Volume, "only a First Class Disk has control flags and an age")
	}
	if request.KeepAfterDeleteVM != nil {
		disk.FCD.KeepAfterDeleteVM = *request.KeepAfterDeleteVM
	}
	if request.RelocationDisabled != nil {
		disk.FCD.RelocationDisabled = *request.RelocationDisabled
	}
	if request.AgeMinutes != nil {
		disk.FCD.Created = minutesAgo(*request.AgeMinutes)
	}
	disk.CapacityMB = cmp.Or(int64(request.CapacityMB), disk.CapacityMB)
	disk.ChangeTracking = *cmp.Or(request.ChangeTracking, &disk.ChangeTracking)
	disk.LinkedClone = *cmp.Or(request.LinkedClone, &disk.LinkedClone)
	disk.GivenUp = *cmp.Or(request.GivenUp, &disk.GivenUp)
	disk.KeyID = *cmp.Or(request.KeyID, &disk.KeyID)
	return nil
}

func deleteFiles(world *model.World, disk *model.Disk, request struct {
	namesDisk
	Path string `json:"path"`
}) error {
	if request.Path == "" {
		disk.DeleteFiles()
		return nil
	}
	file, err := world.File(request.Path)
	if err != nil {
		return err
	}
	if file.Disk != disk {
		return model.Invalid("path", "%s is a file of another disk", request.Path)
	}
	file.Delete()
	return nil
}

func copyFile(world *model.World, disk *model.Disk, request struct {
	namesDisk
	Path  string `json:"path"`
	Delta bool   `json:"delta"`
}) error {
	source := disk.Running()
	location, err := world.Vacant(cmp.Or(request.Path, source.Sibling().Path()))
	switch {
	case err != nil:
		return err
	case disk.Lost():
		return model.Refuse("FileNotFound", source.Path(), "disk %s is lost, so it cannot be copied", request.Volume)
	case request.Delta:
		world.AddDelta(source, location)
	default:
		source.Copy(location)
	}
	return nil
}

func moveFile(world *model.World, disk *model.Disk, request struct {
	namesDisk
	Path string `json:"path" control:"required"`
}) error {
	location, err := world.Vacant(request.Path)
	if err != nil {
		return err
	}
	return disk.Running().Move(location)
}
