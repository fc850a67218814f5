package model

import "slices"

const (
	maxLabels = 32
	// Keys and values must be shorter than these.
	labelKeyLimit   = 320
	labelValueLimit = 64

	maxDistributionBytes = 128
)

var (
	entityTypes    = []string{"PERSISTENT_VOLUME", "PERSISTENT_VOLUME_CLAIM", "POD"}
	clusterFlavors = []string{"", "VANILLA", "WORKLOAD", "GUEST_CLUSTER"}
)

// Metadata says which clusters use a volume, and through which of their objects.
type Metadata struct {
	Clusters []Cluster
	Entities []Entity
}

// Cluster is a Kubernetes cluster that uses a volume.
type Cluster struct {
	ClusterID    string `json:"clusterId"`
	ClusterType  string `json:"clusterType"`
	VSphereUser  string `json:"vSphereUser"`
	Flavor       string `json:"flavor"`
	Distribution string `json:"distribution"`
	Delete       bool   `json:"-"`
}

// EntityKey identifies a Kubernetes object.
type EntityKey struct {
	Type      string `json:"type"`
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	ClusterID string `json:"clusterId"`
}

// Entity is a PV, claim or pod that uses a volume.
type Entity struct {
	EntityKey
	Labels map[string]string `json:"labels"`
	Refers []EntityKey       `json:"refers"`
	Delete bool              `json:"-"`
}

// Validate checks what one call may say about a volume of the given type.
func (m Metadata) Validate(volumeType string) error {
	for _, cluster := range m.Clusters {
		if err := cluster.Validate(); err != nil {
			return err
		}
	}
	for i, entity := range m.Entities {
		if err := entity.validate(); err != nil {
			return err
		}
		sameType := func(other Entity) bool { return other.Type == entity.Type && other.ClusterID == entity.ClusterID }
		if volumeType == BlockVolume && slices.ContainsFunc(m.Entities[:i], sameType) {
			return Invalid("entityMetadata", "Duplicated entity for each entity type in one cluster is found.")
		}
	}
	return nil
}

// Validate checks a cluster as a client describes it.
func (c Cluster) Validate() error {
	switch {
	case c.ClusterType != "KUBERNETES":
		return Invalid("clusterType", "a cluster's type is KUBERNETES, not %q", c.ClusterType)
	case c.ClusterID == "" || c.VSphereUser == "":
		return Invalid("containerCluster", "a cluster needs a clusterId and a vSphereUser")
	case !slices.Contains(clusterFlavors, c.Flavor):
		return Invalid("clusterFlavor", "%q is not a cluster flavor", c.Flavor)
	case len(c.Distribution) > maxDistributionBytes:
		return Invalid("clusterDistribution", "a distribution has at most %d bytes", maxDistributionBytes)
	}
	return nil
}

func (e Entity) validate() error {
	for _, key := range append([]EntityKey{e.EntityKey}, e.Refers...) {
		if !slices.Contains(entityTypes, key.Type) {
			return Invalid("entityType", "%q is not an entity type", key.Type)
		}
		if key.Name == "" || key.ClusterID == "" {
			return Invalid("entityMetadata", "each entity and reference needs an entityName and a clusterId")
		}
	}
	if len(e.Labels) > maxLabels {
		return Invalid("labels", "%s has %d labels; the limit is %d", e.Name, len(e.Labels), maxLabels)
	}
	for key, value := range e.Labels {
		if key == "" || len(key) >= labelKeyLimit || len(value) >= labelValueLimit {
			return Invalid("labels", "label %q of %s: a key has 1 to %d bytes, and a value at most %d",
				key, e.Name, labelKeyLimit-1, labelValueLimit-1)
		}
	}
	return nil
}

// Merge adds, replaces or deletes each cluster and entity of the update, and leaves the others.
func (m *Metadata) Merge(update Metadata) {
	for _, cluster := range update.Clusters {
		m.Clusters = upsert(m.Clusters, cluster, cluster.Delete, func(c Cluster) bool { return c.ClusterID == cluster.ClusterID })
	}
	for _, entity := range update.Entities {
		m.Entities = upsert(m.Entities, entity, entity.Delete, func(e Entity) bool { return e.EntityKey == entity.EntityKey })
	}
}

func upsert[T any](items []T, item T, remove bool, same func(T) bool) []T {
	switch i := slices.IndexFunc(items, same); {
	case remove:
		return slices.DeleteFunc(items, same)
	case i < 0:
		return append(items, item)
	default:
		items[i] = item
		return items
	}
}

// UpdateMetadata merges an update that Validate has passed.
func (w *World) UpdateMetadata(id string, update Metadata) error {
	volume, err := w.Volume(id)
	if err != nil {
		return err
	}
	if err := w.unlocked(volume.Disk); err != nil {
		return err
	}
	news := func(c Cluster) bool { return !slices.Contains(volume.Clusters, c) }
	if len(update.Entities) == 0 && !slices.ContainsFunc(update.Clusters, news) {
		return Invalid("metadata", "the update of volume %s has nothing in it", id)
	}
	volume.Merge(update)
	return nil
}
