package model

import "slices"

// PendingRow is the record that the first phase of an unregister leaves until it is acknowledged.
type PendingRow struct {
	VolumeID string `json:"volumeId"`
	Path     string `json:"path"`
	DiskUUID string `json:"diskUuid"`
}

// Unregister takes a volume out of CNS, and with toPlainDisk out of the FCD catalogue too. It returns what a
// pending row would hold.
func (w *World) Unregister(id string, toPlainDisk bool) (PendingRow, error) {
	volume, err := w.blockVolume(id)
	if err != nil {
		return PendingRow{}, err
	}
	disk := volume.Disk
	if err := w.unlocked(disk); err != nil {
		return PendingRow{}, err
	}
	if obstacle := disk.unregisterObstacle(); obstacle != "" && !w.Switches.UnregisterInUse {
		return PendingRow{}, Refuse("InvalidState", id, "volume %s cannot be unregistered: it %s", id, obstacle)
	}
	w.Forget(volume)
	if toPlainDisk {
		w.dropFCD(disk)
	}
	row := PendingRow{VolumeID: id, Path: disk.Running().Path()}
	if w.Switches.UnregisterReportsUUID {
		row.DiskUUID = disk.UUID
	}
	return row, nil
}

func (d *Disk) unregisterObstacle() string {
	switch {
	case d.holder() != "":
		return "is in use by " + d.holder()
	case len(d.FCD.Snapshots) > 0:
		return "has snapshots"
	case d.ChangeTracking:
		return "has changed block tracking on"
	case d.LinkedClone:
		return "is a linked clone"
	}
	return ""
}

// BeginUnregister is the first phase: Unregister, leaving a pending row.
func (w *World) BeginUnregister(id string, toPlainDisk bool) (PendingRow, error) {
	earlier := slices.IndexFunc(w.Pending, func(row PendingRow) bool { return row.VolumeID == id })
	if earlier >= 0 && w.volumes[id] == nil && w.Switches.RepeatUnregister {
		return w.Pending[earlier], nil
	}
	row, err := w.Unregister(id, toPlainDisk)
	if err == nil {
		w.AddPending(row)
	}
	return row, err
}

// AddPending stores a row, replacing any other for its volume.
func (w *World) AddPending(row PendingRow) {
	w.Acknowledge(row.VolumeID)
	w.Pending = append(w.Pending, row)
}

// Acknowledge is the second phase: it deletes the volume's row, if there is one.
func (w *World) Acknowledge(id string) {
	w.Pending = slices.DeleteFunc(w.Pending, func(row PendingRow) bool { return row.VolumeID == id })
}
