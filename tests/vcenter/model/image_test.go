package model

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func worldWithImages(t *testing.T) scene {
	s := scene{T: t, World: NewWorld(Switches{})}
	s.Images = Images{Dir: t.TempDir(), Copy: func(to, from *os.File) error {
		_, err := io.Copy(to, from)
		return err
	}}
	return s
}

// provisionImage returns the volume's id, and the file that its guest would use.
func (s scene) provisionImage(fromSnapshot string) (string, string) {
	volume := must(s.Provision(VolumeSpec{Record: Record{Name: "pv", Type: BlockVolume}, FromSnapshot: fromSnapshot}))
	return volume.ID, filepath.Join(s.Images.Dir, strings.ToLower(strings.ReplaceAll(volume.Disk.UUID, "-", "")))
}

func TestARestoreHasTheBytesOfTheCutAndDeletionsFreeThem(t *testing.T) {
	s := worldWithImages(t)
	source, file := s.provisionImage("")
	blank := must(s.CreateVolumeSnapshot(source, "", ""))
	s.ok(os.WriteFile(file, []byte("before"), 0o600))
	cut := must(s.CreateVolumeSnapshot(source, "", ""))
	s.ok(os.WriteFile(file, []byte("after"), 0o600))

	for range 2 {
		restored, twin := s.provisionImage(source + "+" + cut.ID)
		s.check(string(must(os.ReadFile(twin))) == "before", "the restore has other bytes than the cut")
		s.ok(os.WriteFile(twin, []byte("its own"), 0o600))
		s.ok(s.DeleteVolume(restored, true))
	}
	_, none := s.provisionImage(source + "+" + blank.ID)
	_, err := os.Stat(none)
	s.check(errors.Is(err, os.ErrNotExist), "the restore of a blank disk has an image")

	s.ok(s.DeleteVolumeSnapshot(source, blank.ID))
	s.ok(s.DeleteVolumeSnapshot(source, cut.ID))
	s.ok(s.DeleteVolume(source, true))
	s.check(len(must(os.ReadDir(s.Images.Dir))) == 0, "an image is left")
}

func TestACopyThatFailsLeavesNoSnapshot(t *testing.T) {
	s := worldWithImages(t)
	source, file := s.provisionImage("")
	s.ok(os.WriteFile(file, nil, 0o600))
	s.Images.Copy = func(_, _ *os.File) error { return errors.New("no space left") }
	_, err := s.CreateVolumeSnapshot(source, "", "")
	s.check(err != nil && len(s.Listed(source).Disk.FCD.Snapshots) == 0, "the snapshot exists")
	s.check(len(must(os.ReadDir(s.Images.Dir))) == 1, "half a copy is left")
}
