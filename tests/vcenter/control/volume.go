package control

import (
	"cmp"
	"context"
	"fmt"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/sim"
)

var volumeRoutes = []Route{
	route("volume/create", "provision a volume, as the stock driver does", createVolume),
	route("volume/load", "provision many volumes", loadVolumes),
	volumeRoute("volume/get", "show a CNS volume", func(_ *model.World, volume *model.Volume, _ namesDisk) (any, error) {
		return showVolume(volume), nil
	}),
	volumeRoute("volume/delete", "delete a volume and its disk, as the stock driver does", deleteVolume),
	volumeRoute("volume/forget", "make CNS lose a volume, keeping its disk", forgetVolume),
	volumeRoute("volume/metadata", "make a volume's metadata drift", setMetadata),
	volumeRoute("volume/set", "set a volume's health or compliance", setStatus),
	unlockedRoute("volume/snapshot", "take a CNS snapshot", snapshotVolume),
	volumeRoute("volume/delete-snapshot", "delete a CNS snapshot", deleteVolumeSnapshot),
	volumeRoute("volume/unregister", "make a volume a plain disk, as another client would", unregisterVolume),
	route("volume/register", "make a plain disk a volume, as another client would", registerVolume),
	route("pending/add", "leave another client's pending-unregister row", addPending),
}

// volumeRoute makes a route that acts on the CNS record of the request's disk.
func volumeRoute[Request diskRequest](path, help string, act func(*model.World, *model.Volume, Request) (any, error)) Route {
	return route(path, help, func(s *sim.State, request Request) (any, error) {
		volume, err := volumeOf(s.World, request)
		if err != nil {
			return nil, err
		}
		return act(s.World, volume, request)
	})
}

func volumeOf(world *model.World, request diskRequest) (*model.Volume, error) {
	disk, err := request.disk(world)
	if err != nil {
		return nil, err
	}
	volume := world.Listed(disk.FCDID())
	if volume == nil {
		return nil, model.Refuse("NotFound", disk.OriginalID, "disk %s is not in CNS", disk.Running().Path())
	}
	return volume, nil
}

type volumeRequest struct {
	Name            string          `json:"name" control:"required"`
	ID              string          `json:"id"`
	Type            string          `json:"type"`
	CapacityMB      uint32          `json:"capacityMb"`
	Datastore       string          `json:"datastore"`
	Path            string          `json:"path"`
	VM              string          `json:"vm"`
	StoragePolicyID string          `json:"storagePolicyId"`
	ClusterID       string          `json:"clusterId"`
	Clusters        []model.Cluster `json:"clusters"`
	Entities        []model.Entity  `json:"entities"`
	Token           string          `json:"token"`
	FromSnapshot    string          `json:"fromSnapshot"`
	KeyID           string          `json:"keyId"`
	Static          bool            `json:"static"`
	SkipSuspended   bool            `json:"skipSuspended"`
}

func (r volumeRequest) spec() model.VolumeSpec {
	if len(r.Clusters) == 0 && r.ClusterID != "" {
		r.Clusters = []model.Cluster{{ClusterID: r.ClusterID}}
	}
	return model.VolumeSpec{
		Record: model.Record{
			Name: r.Name, Type: cmp.Or(r.Type, model.BlockVolume), PolicyID: r.StoragePolicyID,
			Metadata: withDefaults(model.Metadata{Clusters: r.Clusters, Entities: r.Entities}, r.ClusterID),
		},
		ID: r.ID, CapacityMB: int64(r.CapacityMB), Datastore: r.Datastore, Token: r.Token, FromSnapshot: r.FromSnapshot,
		Path: r.Path, KeyID: r.KeyID, Static: r.Static,
	}
}

func (r volumeRequest) provision(world *model.World) (*model.Volume, error) {
	if r.SkipSuspended {
		datastore, err := world.Unsuspended(r.Datastore)
		if err != nil {
			return nil, err
		}
		r.Datastore = datastore.Name
	}
	if r.VM == "" {
		return world.Provision(r.spec())
	}
	vm, err := namesVM{r.VM}.vm(world)
	if err != nil {
		return nil, err
	}
	volume, err := world.Provision(r.spec())
	if err != nil {
		return nil, err
	}
	return world.Attach(volume.ID, vm, model.Placement{})
}

// withDefaults fills in what a test need not spell out.
func withDefaults(metadata model.Metadata, clusterID string) model.Metadata {
	for i := range metadata.Clusters {
		cluster := &metadata.Clusters[i]
		cluster.ClusterType = cmp.Or(cluster.ClusterType, "KUBERNETES")
		cluster.VSphereUser = cmp.Or(cluster.VSphereUser, sim.SessionUser)
		cluster.Flavor = cmp.Or(cluster.Flavor, "VANILLA")
		clusterID = cmp.Or(clusterID, cluster.ClusterID)
	}
	for i := range metadata.Entities {
		entity := &metadata.Entities[i]
		entity.ClusterID = cmp.Or(entity.ClusterID, clusterID)
		for j := range entity.Refers {
			entity.Refers[j].ClusterID = cmp.Or(entity.Refers[j].ClusterID, entity.ClusterID)
		}
	}
	return metadata
}

func createVolume(s *sim.State, request volumeRequest) (any, error) {
	volume, err := request.provision(s.World)
	if err != nil {
		return nil, err
	}
	return showVolume(volume), nil
}

func loadVolumes(s *sim.State, request struct {
	Volumes []volumeRequest `json:"volumes" control:"required"`
}) (any, error) {
	ids := make([]string, len(request.Volumes))
	for i, wanted := range request.Volumes {
		volume, err := wanted.provision(s.World)
		if err != nil {
			fault := model.AsFault(err)
			fault.Message = fmt.Sprintf("the load stopped at volume %d: %s", i, fault.Message)
			return nil, fault
		}
		ids[i] = volume.ID
	}
	return map[string][]string{"ids": ids}, nil
}

func deleteVolume(world *model.World, volume *model.Volume, _ namesDisk) (any, error) {
	return nothing{}, world.DeleteVolume(volume.ID, true)
}

func forgetVolume(world *model.World, volume *model.Volume, _ namesDisk) (any, error) {
	world.Forget(volume)
	return nothing{}, nil
}

func setMetadata(_ *model.World, volume *model.Volume, request struct {
	namesDisk
	Entities []model.Entity  `json:"entities"`
	Clusters []model.Cluster `json:"clusters"`
	Merge    bool            `json:"merge"`
}) (any, error) {
	if request.Clusters != nil && !request.Merge {
		volume.Clusters = nil
	}
	if request.Entities != nil && !request.Merge {
		volume.Entities = nil
	}
	firstCluster := ""
	if len(volume.Clusters) > 0 {
		firstCluster = volume.Clusters[0].ClusterID
	}
	volume.Merge(withDefaults(model.Metadata{Clusters: request.Clusters, Entities: request.Entities}, firstCluster))
	return showVolume(volume), nil
}

func setStatus(_ *model.World, volume *model.Volume, request struct {
	namesDisk
	Health     string `json:"health"`
	Compliance string `json:"compliance"`
}) (any, error) {
	err := volume.SetCompliance(cmp.Or(request.Compliance, volume.Compliance()))
	if err == nil && request.Health != "" {
		err = volume.SetHealth(request.Health)
	}
	return showVolume(volume), err
}

func snapshotVolume(_ context.Context, s *sim.State, request struct {
	namesDisk
	Description string `json:"description"`
	AgeMinutes  uint32 `json:"ageMinutes"`
}) (reply any, err error) {
	s.InTurn(func() {
		var volume *model.Volume
		var snapshot *model.VolumeSnapshot
		if volume, err = volumeOf(s.World, request); err != nil {
			return
		}
		if snapshot, err = s.World.CreateVolumeSnapshot(volume.ID, request.Description, ""); err == nil {
			if request.AgeMinutes > 0 {
				snapshot.Created = minutesAgo(request.AgeMinutes)
			}
			reply = *snapshot
		}
	})
	return reply, err
}

func deleteVolumeSnapshot(_ *model.World, volume *model.Volume, request struct {
	namesDisk
	Snapshot string `json:"snapshot" control:"required"`
}) (any, error) {
	return nothing{}, volume.Disk.FCD.DeleteSnapshot(request.Snapshot)
}

func unregisterVolume(world *model.World, volume *model.Volume, request struct {
	namesDisk
	Pending bool `json:"pending"`
}) (any, error) {
	row, err := world.Unregister(volume.ID, true)
	if err != nil {
		return nil, err
	}
	if request.Pending {
		world.AddPending(row)
	}
	return showDisk(world, volume.Disk), nil
}

func registerVolume(s *sim.State, request struct {
	namesDisk
	Name            string         `json:"name" control:"required"`
	ID              string         `json:"id"`
	StoragePolicyID string         `json:"storagePolicyId"`
	ClusterID       string         `json:"clusterId"`
	Entities        []model.Entity `json:"entities"`
}) (any, error) {
	disk, err := request.disk(s.World)
	if err != nil {
		return nil, err
	}
	record := volumeRequest{
		Name: request.Name, StoragePolicyID: request.StoragePolicyID, ClusterID: request.ClusterID, Entities: request.Entities,
	}.spec().Record
	volume, err := s.World.RegisterFile(disk.Running(), request.ID, record)
	if err != nil {
		return nil, err
	}
	return showVolume(volume), nil
}

func addPending(s *sim.State, request struct {
	VolumeID string `json:"volumeId" control:"required"`
	Path     string `json:"path"`
}) (any, error) {
	path := cmp.Or(request.Path, s.World.Datastores[0].UniqueLocation("fcd").Path())
	s.World.AddPending(model.PendingRow{VolumeID: request.VolumeID, Path: path})
	return nothing{}, nil
}
