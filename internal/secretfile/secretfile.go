// Package secretfile writes key files.
package secretfile

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
)

// Create durably writes a new file that only its owner can read. Nobody sees it half written, and
// it never replaces one: that is an error that matches fs.ErrExist.
func Create(path string, data []byte) error {
	dir := filepath.Dir(path)
	f, err := os.CreateTemp(dir, ".key-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Link(f.Name(), path); err != nil || runtime.GOOS == "windows" { // which cannot sync a directory
		return err
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
