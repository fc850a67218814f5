package model

import "slices"

// Host runs VMs. Every host has every datastore mounted.
type Host struct {
	Ref  string
	Name string
}

// Mount is one host's path to a datastore.
type Mount struct {
	Host *Host
	Lost bool
	// Reason is why the path is lost, if the host says.
	Reason string
}

var inaccessibleReasons = []string{"AllPathsDown_Start", "AllPathsDown_Timeout", "PermanentDeviceLoss"}

// CreateHost adds a host, which reaches the datastores that any other does.
func (w *World) CreateHost(name string) (*Host, error) {
	if name == "" {
		return nil, Invalid("name", "a host needs a name")
	}
	if _, err := w.Host(name); err == nil {
		return nil, Refuse("DuplicateName", name, "host %q exists", name)
	}
	return w.addHost(name), nil
}

func (w *World) addHost(name string) *Host {
	host := &Host{Ref: w.NewRef("host"), Name: name}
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
			d.Mounts[i] = Mount{mount.Host, !accessible, reason}
		}
	}
	return nil
}

// Inaccessible says that no host reaches the datastore. Its files and FCDs then look absent, which is the worst that
// an outage could do.
func (d *Datastore) Inaccessible() bool {
	return !slices.ContainsFunc(d.Mounts, func(m Mount) bool { return !m.Lost })
}

func (d *Datastore) isLostTo(host *Host) bool {
	return slices.ContainsFunc(d.Mounts, func(m Mount) bool { return m.Lost && m.Host == host })
}
