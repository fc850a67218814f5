package service

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"

	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/wire"
)

// volumeOf returns the id under which the log knows a disk, if it ever had one.
func volumeOf(disk *model.Disk) []string {
	if disk.OriginalID == "" {
		return nil
	}
	return []string{disk.OriginalID}
}

func (c *call) volumeAt(datastorePath string) []string {
	file, err := c.World.File(datastorePath)
	if err != nil {
		return nil
	}
	return volumeOf(file.Disk)
}

// pathOfURL turns https://HOST/folder/FILE?dcPath=DC&dsName=DS into a datastore path.
func (c *call) pathOfURL(folderURL string) (string, error) {
	parsed, err := url.Parse(folderURL)
	if err != nil || strings.Contains(folderURL, " ") {
		return "", model.Invalid("path", "%q is not a URL", folderURL)
	}
	relative, inFolder := strings.CutPrefix(parsed.Path, "/folder/")
	if c.World.Switches.PlusIsLiteral {
		parsed.RawQuery = strings.ReplaceAll(parsed.RawQuery, "+", "%2B")
	}
	query := parsed.Query()
	if parsed.Scheme != "https" || parsed.Host == "" || !inFolder || query.Get("dsName") == "" {
		return "", model.Invalid("path", "%q is not of the form https://HOST/folder/FILE?dcPath=DC&dsName=DS", folderURL)
	}
	if name := strings.TrimPrefix(query.Get("dcPath"), "/"); name != model.Datacenter {
		return "", model.Refuse("NotFound", name, "there is no datacenter %q", name)
	}
	return "[" + query.Get("dsName") + "] " + relative, nil
}

// onFile is an operation of the virtual disk manager.
func (c *call) onFile(name string, dc *reference, run func(*model.File) any) (operation, error) {
	op := operation{volumes: c.volumeAt(name), run: func() (any, error) {
		file, err := c.World.File(name)
		if err != nil {
			return nil, err
		}
		return run(file), nil
	}}
	if dc == nil {
		return op, model.Invalid("datacenter", "vCenter needs a datacenter to resolve a datastore path")
	}
	return op, checkDatacenter(dc)
}

// queryDiskUUID answers in the descriptor's spelling: "60 00 C2 9a 01 02 03 04-05 06 07 08 09 0a 0b 0c".
func queryDiskUUID(c *call, request *types.QueryVirtualDiskUuid) (operation, error) {
	return c.onFile(request.Name, request.Datacenter, func(file *model.File) any {
		var bytes []string
		for pair := range slices.Chunk([]byte(strings.ReplaceAll(file.Disk.UUID, "-", "")), 2) {
			bytes = append(bytes, string(pair))
		}
		return strings.Join(bytes[:8], " ") + "-" + strings.Join(bytes[8:], " ")
	})
}

// queryDiskInfo lists the base first, and the file that was asked about last.
func queryDiskInfo(c *call, request *wire.QueryVirtualDiskInfo) (operation, error) {
	return c.onFile(request.Name, request.Datacenter, func(top *model.File) any {
		chain := top.ShownChain()
		if !request.IncludeParents {
			chain = chain[:1]
		}
		var result wire.ArrayOfVirtualDiskInfo
		for _, file := range slices.Backward(chain) {
			info := wire.VirtualDiskInfo{Name: file.Path(), DiskType: formatOf(file).diskType}
			if parent := file.ShownParent(); parent != nil {
				info.Parent = parent.Path()
			}
			result.VirtualDiskInfo = append(result.VirtualDiskInfo, info)
		}
		return result
	})
}

type diskFormat struct{ diskType, extentSuffix string }

func formatOf(file *model.File) diskFormat {
	switch {
	case file.Parent == nil:
		return diskFormat{"thin", "-flat.vmdk"}
	case file.SESparse:
		return diskFormat{"seSparse", "-sesparse.vmdk"}
	}
	return diskFormat{"delta", "-delta.vmdk"}
}

// searchDatastore lists a folder. On VMFS a disk's data is in a second file, which only a search for disks hides.
func searchDatastore(c *call, request *types.SearchDatastore_Task) (any, error) {
	folder, err := c.World.Locate(request.DatastorePath)
	if err != nil {
		return nil, err
	}
	if browserRef(folder.Datastore) != request.This {
		return nil, model.Refuse("InvalidDatastore", folder.Datastore.Name, "this browser is another datastore's")
	}
	files, err := c.World.Folder(folder)
	if err != nil {
		return nil, err
	}
	spec := cmp.Or(request.SearchSpec, &types.HostDatastoreBrowserSearchSpec{})
	disksOnly := slices.ContainsFunc(spec.Query, func(query types.BaseFileQuery) bool {
		_, forDisks := query.(*types.VmDiskFileQuery)
		return forDisks
	})
	datastore := datastoreRef(folder.Datastore.Ref)
	result := types.HostDatastoreBrowserSearchResults{Datastore: &datastore, FolderPath: request.DatastorePath}
	for _, file := range files {
		result.File = append(result.File, listingOf(file, disksOnly)...)
	}
	result.File = slices.DeleteFunc(result.File, func(file types.BaseFileInfo) bool {
		return !matchesAny(spec.MatchPattern, file.GetFileInfo().Path)
	})
	return result, nil
}

func listingOf(file *model.File, disksOnly bool) []types.BaseFileInfo {
	descriptor := types.FileInfo{Path: file.Name()}
	switch {
	case disksOnly:
		return []types.BaseFileInfo{&types.VmDiskFileInfo{FileInfo: descriptor}}
	case file.Datastore.Type != "VMFS":
		return []types.BaseFileInfo{&descriptor}
	}
	extent := types.FileInfo{Path: strings.TrimSuffix(file.Name(), ".vmdk") + formatOf(file).extentSuffix}
	return []types.BaseFileInfo{&descriptor, &extent}
}

func matchesAny(patterns []string, name string) bool {
	return len(patterns) == 0 || slices.ContainsFunc(patterns, func(pattern string) bool {
		matches, _ := path.Match(pattern, name) // a malformed pattern matches nothing
		return matches
	})
}
