package control

import (
	"cmp"

	"volwarden.io/vcenter/sim"
)

var datastoreRoutes = []Route{
	route("datastore/create", "add a VMFS, vsan or VVOL datastore", createDatastore),
	route("datastore/set", "make a datastore accessible (true) or not (false)", setDatastore),
}

func createDatastore(s *sim.State, request struct {
	Name string `json:"name" control:"required"`
	Type string `json:"type"`
}) (any, error) {
	datastore, err := s.World.CreateDatastore(request.Name, cmp.Or(request.Type, "VMFS"))
	if err != nil {
		return nil, err
	}
	return map[string]string{"moref": datastore.Ref, "name": datastore.Name, "url": datastore.URL}, nil
}

func setDatastore(s *sim.State, request struct {
	Name       string `json:"name" control:"required"`
	Accessible bool   `json:"accessible" control:"required"`
}) (any, error) {
	datastore, err := s.World.Datastore(request.Name)
	if err != nil {
		return nil, err
	}
	datastore.Inaccessible = !request.Accessible
	return nothing{}, nil
}
