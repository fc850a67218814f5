package model

import (
	"cmp"
	"slices"
)

// Host runs VMs. It starts with every datastore mounted.
type Host struct {
	Ref     string
	Name    string
	Cluster *ComputeCluster
}

// ComputeCluster is a group of hosts, among which DRS may move a VM.
type ComputeCluster struct {
	Ref  string
	Name string
}

// Mount is one host's path to a datastore.
type Mount struct {
	Host *Host
	Lost bool
	// Reason is why the path is lost, if the host says.
	Reason    string
	ReadOnly  bool
	Unmounted bool
}

func (m Mount) reaches() bool {
	return !m.Lost && !m.Unmounted
}

var inaccessibleReasons = []string{"AllPathsDown_Start", "AllPathsDown_Timeout", "PermanentDeviceLoss"}

// CreateHost adds a host, which reaches the datastores that any other does.
func (w *World) CreateHost(name, cluster string) (*Host, error) {
	if name == "" {
		return nil, Invalid("name", "a host needs a name")
	}
	if _, err := w.Host(name); err == nil {
		return nil, Refuse("DuplicateName", name, "host %q exists", name)
	}
	return w.addHost(name, cluster), nil
}

func (w *World) addHost(name, cluster string) *Host {
	host := &Host{Ref: w.NewRef("host"), Name: name, Cluster: &ComputeCluster{w.NewRef("domain"), cmp.Or(cluster, "cluster1")}}
	if peer := find(w.Hosts, func(h *Host) bool { return h.Cluster.Name == host.Cluster.Name }); peer != nil {
		host.Cluster = peer.Cluster
	}
	for _, datastore := range w.Datastores {
		datastore.Mounts = append(datastore.Mounts, Mount{Host: host, Lost: datastore.Inaccessible()})
	}
	w.Hosts = append(w.Hosts, host)
	w.InventoryVersion++
	return host
}

// Host finds a host by name.
func (w *World) Host(name string) (*Host, error) {
	if host := find(w.Hosts, func(h *Host) bool { return h.Name == name }); host != nil {
		return host, nil
	}
	return nil, Refuse("NotFound", name, "there is no host %q", name)
}

// SetPaths cuts or restores the paths of one host, or with nil those of all.
func (d *Datastore) SetPaths(host *Host, accessible bool, reason string) error {
	if reason != "" && (accessible || !slices.Contains(inaccessibleReasons, reason)) {
		return Invalid("reason", "only an inaccessible datastore has a reason, which is one of %q", inaccessibleReasons)
	}
	for i, mount := range d.Mounts {
		if host == nil || host == mount.Host {
			d.Mounts[i].Lost, d.Mounts[i].Reason = !accessible, reason
		}
	}
	return nil
}

// SetMount changes how one host has the datastore: readWrite, readOnly or unmounted.
func (d *Datastore) SetMount(host *Host, mode string) error {
	if !slices.Contains([]string{"readWrite", "readOnly", "unmounted"}, mode) {
		return Invalid("mode", "a mount is readWrite, readOnly or unmounted, not %q", mode)
	}
	mount := d.MountOn(host)
	mount.ReadOnly, mount.Unmounted = mode == "readOnly", mode == "unmounted"
	return nil
}

// MountOn is the host's path to the datastore.
func (d *Datastore) MountOn(host *Host) *Mount {
	return &d.Mounts[slices.IndexFunc(d.Mounts, func(m Mount) bool { return m.Host == host })]
}

// Inaccessible says that no host reaches the datastore. Its files and FCDs then look absent, which is the worst that
// an outage could do.
func (d *Datastore) Inaccessible() bool {
	return !slices.ContainsFunc(d.Mounts, Mount.reaches)
}

func (d *Datastore) isWritableBy(host *Host) bool {
	mount := d.MountOn(host)
	return mount.reaches() && !mount.ReadOnly
}
