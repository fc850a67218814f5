package model

import "slices"

// This file holds native snapshots, as on vVols: the VM goes on writing to its base, each snapshot has an image of
// its own, and deleting a snapshot merges nothing.

// nativeLinks tie a base and its images together. None of them needs another for its contents.
type nativeLinks struct {
	// imageOf is the base that this file is a snapshot of.
	imageOf *File
	// origin is the image whose contents this file went on from.
	origin *File
	// showsOrigin makes vCenter report the origin as the parent.
	showsOrigin bool
}

// ShownParent is the parent that vCenter reports, or nil.
func (f *File) ShownParent() *File {
	if f.showsOrigin {
		return f.origin
	}
	return f.Parent
}

// ShownChain lists the file and the ancestors that vCenter reports, top first.
func (f *File) ShownChain() []*File {
	var chain []*File
	for ; f != nil; f = f.ShownParent() {
		chain = append(chain, f)
	}
	return chain
}

// snapshotsNatively says how the file's next snapshot is made. A disk never has snapshots of both kinds.
func (w *World) snapshotsNatively(f *File) bool {
	if holders := f.Disk.RetainedBy(); len(holders) > 0 {
		return holders[0].frozenFile(f.Disk).imageOf != nil
	}
	return f.Parent == nil && (f.Datastore.Type == "VVOL" || w.Switches.NativeSnapshots)
}

// takeImage keeps the base's present contents in a new file.
func (w *World) takeImage(base *File) *File {
	image := base.Copy(base.Sibling())
	shows := w.Switches.NativeShowsParent && base.Parent == nil
	image.nativeLinks = nativeLinks{imageOf: base, origin: base.origin, showsOrigin: shows}
	base.origin, base.showsOrigin = image, shows
	return image
}

// restore gives the image's base the image's contents, and returns that base.
func (f *File) restore() *File {
	base := f.imageOf
	base.Token, base.ContentID, base.origin = f.Token, f.ContentID, f
	return base
}

// dropImage deletes the image of a snapshot that has gone, unless someone has attached it.
func (f *File) dropImage() {
	for _, file := range f.Disk.Files {
		if file.origin == f {
			file.origin = f.origin
		}
	}
	if !slices.Contains(f.Disk.deviceFiles(), f) {
		f.Delete()
	}
}
