package model

import (
	"errors"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/google/uuid"
)

// Images is a folder with the bytes of disks and of their CNS snapshots. A disk's image is named after its UUID, in
// lower case and without hyphens. Its guest makes it, so a disk that has none is blank.
type Images struct {
	Dir string
	// Copy fills one file with the contents that another has at one instant.
	Copy func(to, from *os.File) error
}

// Reflink copies in one step: the file system holds the source's writers back, and takes in what its page cache has.
func Reflink(to, from *os.File) error {
	const ficlone = 0x40049409
	if _, _, errno := syscall.Syscall(syscall.SYS_IOCTL, to.Fd(), ficlone, from.Fd()); errno != 0 {
		return os.NewSyscallError("FICLONE", errno)
	}
	return nil
}

// image is the path of a file in Images. It is empty in a world without them.
type image string

func (i Images) named(id string) image {
	if i.Dir == "" {
		return ""
	}
	return image(filepath.Join(i.Dir, strings.ToLower(strings.ReplaceAll(id, "-", ""))))
}

// duplicate copies an image under a new name, which it returns.
func (i Images) duplicate(original image) (image, error) {
	from, err := os.Open(string(original))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	twin := i.named("copy." + uuid.NewString())
	if err == nil {
		defer from.Close()
		err = i.fill(twin, from)
	}
	if err != nil {
		twin.remove()
		return "", behindCNS(Refuse("FileFault", string(original), "cannot copy the disk's image: %v", err))
	}
	return twin, nil
}

func (i Images) fill(twin image, from *os.File) error {
	to, err := os.OpenFile(string(twin), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(i.Copy(to, from), to.Close())
}

// adopt makes an image the disk's, under the UUID that the disk has now.
func (i Images) adopt(disk *Disk, contents image) {
	disk.image = i.named(disk.UUID)
	if contents != "" {
		logUnlessAbsent(os.Rename(string(contents), string(disk.image)))
	}
}

func (i image) remove() {
	if i != "" {
		logUnlessAbsent(os.Remove(string(i)))
	}
}

func logUnlessAbsent(err error) {
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Print(err)
	}
}
