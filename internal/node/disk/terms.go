package disk

import "errors"

// Terms are the limits under which a disk's volumes were admitted. The disk keeps a copy, so that
// they outlive both its rule and its ledger.
type Terms struct {
	Version                 int    `json:"version"`
	Type                    string `json:"type"`
	Enforcement             string `json:"enforcement"`
	MaxBytes                int64  `json:"maxBytes,omitempty"`
	HeadroomPercent         int32  `json:"headroomPercent,omitempty"`
	OversubscriptionPercent int32  `json:"oversubscriptionPercent,omitempty"`
}

// Terms reads the disk's copy. It is zero if the file is absent, damaged or of another format.
func (d *Disk) Terms() (Terms, error) {
	var terms Terms
	err := readFile(d, termsFile, &terms)
	if errors.Is(err, ErrUnreadable) || (err == nil && terms.Version != formatVersion) {
		return Terms{}, nil
	}
	return terms, ignoreAbsent(err)
}

// SetTerms brings the disk's copy up to date.
func (d *Disk) SetTerms(terms Terms) error {
	terms.Version = formatVersion
	if stored, err := d.Terms(); err != nil || stored == terms {
		return err
	}
	return writeFile(d, termsFile, terms)
}
