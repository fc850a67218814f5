package control

import (
	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

var guestRoutes = []Route{
	route("token/write", "write a token to a disk, as its guest would", writeToken),
	route("token/read", "read a disk's token through its chain", readToken),
}

type readRequest struct {
	namesDisk
	VM string `json:"vm"`
}

type writeRequest struct {
	readRequest
	Token string `json:"token" control:"required"`
}

func readToken(s *sim.State, request readRequest) (any, error) {
	disk, err := request.diskOfGuest(s.World)
	if err != nil {
		return nil, err
	}
	return showContents(disk), nil
}

func writeToken(s *sim.State, request writeRequest) (any, error) {
	disk, err := request.diskOfGuest(s.World)
	if err != nil {
		return nil, err
	}
	if err := disk.Running().Write(request.Token); err != nil {
		return nil, err
	}
	return showContents(disk), nil
}

// diskOfGuest finds the disk, which must be on the request's VM if it names one.
func (r readRequest) diskOfGuest(world *model.World) (*model.Disk, error) {
	disk, err := r.disk(world)
	if err != nil || r.VM == "" {
		return disk, err
	}
	vm, err := namesVM{r.VM}.vm(world)
	if err == nil && vm.DeviceOf(disk) == nil {
		err = model.Refuse("InvalidState", r.Volume, "%s is not attached to VM %s", r.Volume, vm.Name)
	}
	return disk, err
}
