package model

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/google/uuid"
)

// DatastoreBytes is the capacity of a new datastore.
const DatastoreBytes = 64 << 40

// DefaultPolicyID is that of vSAN's default storage policy, in every vCenter.
const DefaultPolicyID = "aa6d5a82-1c88-45da-85d3-3d74b91a5bad"

var maintenanceModes = []string{"normal", "enteringMaintenance", "inMaintenance"}

// Datastore holds folders of disk files.
type Datastore struct {
	Ref    string
	Name   string
	Type   string
	URL    string
	Mounts []Mount
	// Space does not follow from the disks, which are thin. Only a move changes it.
	Space
	// Shown is the space as vCenter last measured it.
	Shown           Space
	MaintenanceMode string
	Attributes      map[*Field]string
	// FailsPolicy holds the ids of the storage policies that it does not satisfy.
	FailsPolicy map[string]bool

	folders map[string]map[string]*File // by folder, then by file name; the root is "."
	// namespaces gives the UUID by which vSAN knows each top-level folder. The friendly name is only a link to it.
	namespaces map[string]string
}

// Space is a datastore's size, and what is left of it.
type Space struct {
	CapacityBytes, FreeBytes int64
}

// Location is a place on a datastore.
type Location struct {
	Datastore *Datastore
	Relative  string
}

// Path has the form "[datastore] folder/file.vmdk".
func (l Location) Path() string {
	return "[" + l.Datastore.Name + "] " + l.Relative
}

// Name is the last part of the path.
func (l Location) Name() string {
	return path.Base(l.Relative)
}

func (l Location) file() *File {
	return l.Datastore.folders[path.Dir(l.Relative)][l.Name()]
}

// CreateDatastore adds an empty datastore.
func (w *World) CreateDatastore(name, kind string) (*Datastore, error) {
	if !slices.Contains([]string{"VMFS", "vsan", "VVOL"}, kind) {
		return nil, Invalid("type", "a datastore's type is VMFS, vsan or VVOL, not %q", kind)
	}
	if name == "" || strings.ContainsAny(name, "[]") {
		return nil, Invalid("name", "a datastore needs a name without square brackets")
	}
	if _, err := w.Datastore(name); err == nil {
		return nil, Refuse("DuplicateName", name, "datastore %q exists", name)
	}
	return w.addDatastore(name, kind), nil
}

func (w *World) addDatastore(name, kind string) *Datastore {
	id := uuid.NewString()
	if kind != "VMFS" {
		id = strings.ToLower(kind) + ":" + id
	}
	datastore := &Datastore{
		Ref: w.NewRef("datastore"), Name: name, Type: kind, URL: "ds:///vmfs/volumes/" + id + "/",
		Space: Space{DatastoreBytes, DatastoreBytes}, MaintenanceMode: "normal",
		Attributes: map[*Field]string{}, FailsPolicy: map[string]bool{},
		folders: map[string]map[string]*File{".": {}}, namespaces: map[string]string{},
	}
	datastore.Refresh()
	for _, host := range w.Hosts {
		datastore.Mounts = append(datastore.Mounts, Mount{Host: host})
	}
	w.Datastores = append(w.Datastores, datastore)
	w.InventoryVersion++
	return datastore
}

// Datastore finds a datastore by name. The empty name means the first.
func (w *World) Datastore(name string) (*Datastore, error) {
	if found := find(w.Datastores, func(d *Datastore) bool { return name == "" || d.Name == name }); found != nil {
		return found, nil
	}
	return nil, Refuse("InvalidDatastore", name, "there is no datastore %q", name)
}

// Fill sets how much of the datastore is used.
func (d *Datastore) Fill(percent uint8) error {
	if percent > 100 {
		return Invalid("percent", "a datastore is 0 to 100 percent full, not %d", percent)
	}
	d.FreeBytes = d.CapacityBytes * int64(100-percent) / 100
	d.Refresh()
	return nil
}

// Refresh measures the space anew.
func (d *Datastore) Refresh() {
	d.Shown = d.Space
}

func (d *Datastore) defaultPolicy() string {
	if d.Type == "vsan" {
		return DefaultPolicyID
	}
	return ""
}

// SetMaintenance changes the mode that the datastore shows. Its disks stay where they are.
func (d *Datastore) SetMaintenance(mode string) error {
	if !slices.Contains(maintenanceModes, mode) {
		return Invalid("mode", "a maintenance mode is one of %q, not %q", maintenanceModes, mode)
	}
	d.MaintenanceMode = mode
	return nil
}

// Locate parses "[datastore] folder/file".
func (w *World) Locate(datastorePath string) (Location, error) {
	bracketed, relative, closed := strings.Cut(datastorePath, "]")
	name, opened := strings.CutPrefix(bracketed, "[")
	if !opened || !closed || name == "" {
		return Location{}, Refuse("InvalidDatastorePath", datastorePath,
			"%q is not of the form [datastore] folder/file", datastorePath)
	}
	datastore, err := w.Datastore(name)
	if err != nil {
		return Location{}, err
	}
	relative = path.Clean(strings.TrimLeft(relative, " /"))
	top, rest, _ := strings.Cut(relative, "/")
	return Location{datastore, path.Join(cmp.Or(datastore.namespaces[top], top), rest)}, nil
}

// namespace returns the real name of a top-level folder, which on vSAN is a UUID that it gets at its first use.
func (d *Datastore) namespace(name string) string {
	if d.Type != "vsan" || uuid.Validate(name) == nil {
		return name
	}
	if d.namespaces[name] == "" {
		d.namespaces[name] = uuid.NewString()
	}
	return d.namespaces[name]
}

func (d *Datastore) friendlyName(folder string) string {
	for name, id := range d.namespaces {
		if id == folder {
			return name
		}
	}
	return folder
}

// File finds a disk file by its datastore path.
func (w *World) File(datastorePath string) (*File, error) {
	location, err := w.Locate(datastorePath)
	if err != nil {
		return nil, err
	}
	if file := location.file(); file != nil && !file.Datastore.Inaccessible() {
		return file, nil
	}
	return nil, fileNotFound(datastorePath)
}

// Folder lists the disk files in a folder, by name.
func (w *World) Folder(location Location) ([]*File, error) {
	files, exists := location.Datastore.folders[location.Relative]
	if !exists || location.Datastore.Inaccessible() {
		return nil, fileNotFound(location.Path())
	}
	return slices.SortedFunc(maps.Values(files), func(a, b *File) int { return strings.Compare(a.Relative, b.Relative) }), nil
}

// Vacant parses a path at which a file is to be made.
func (w *World) Vacant(datastorePath string) (Location, error) {
	location, err := w.Locate(datastorePath)
	if err != nil {
		return Location{}, err
	}
	if top, rest, nested := strings.Cut(location.Relative, "/"); nested {
		location.Relative = location.Datastore.namespace(top) + "/" + rest
	}
	if location.file() != nil {
		return Location{}, Refuse("FileAlreadyExists", datastorePath, "file %s exists", datastorePath)
	}
	return location, nil
}

func fileNotFound(datastorePath string) *Fault {
	return Refuse("FileNotFound", datastorePath, "file %s was not found", datastorePath)
}

// numbered returns the first vacant location named by a stem and a numbered suffix.
func (d *Datastore) numbered(stem, suffixFormat string) Location {
	for n := 1; ; n++ {
		if location := (Location{d, stem + fmt.Sprintf(suffixFormat, n)}); location.file() == nil {
			return location
		}
	}
}

// makeFolder makes a new folder, numbering the name if it is taken.
func (d *Datastore) makeFolder(name string) Location {
	name = folderName(name)
	folder := d.namespace(name)
	for n := 1; d.folders[folder] != nil; n++ {
		folder = d.namespace(fmt.Sprintf("%s_%d", name, n))
	}
	d.folders[folder] = map[string]*File{}
	return Location{d, folder}
}

func folderName(name string) string {
	return strings.NewReplacer("/", "_", ".", "_").Replace(name)
}

func (l Location) removeFolderIfEmpty() {
	if len(l.Datastore.folders[l.Relative]) == 0 {
		delete(l.Datastore.folders, l.Relative)
	}
}

func (f *File) link(location Location) {
	f.Location = location
	folder := path.Dir(f.Relative)
	if f.Datastore.folders[folder] == nil {
		f.Datastore.folders[folder] = map[string]*File{}
	}
	f.Datastore.folders[folder][f.Name()] = f
}

func (f *File) unlink() {
	delete(f.Datastore.folders[path.Dir(f.Relative)], f.Name())
}
