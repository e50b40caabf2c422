package vault

import (
	"context"
	"errors"
	"fmt"

	"github.com/deeplinq/deeplinq/store"
)

// resealBatch is how many values one commit of a rotation re-seals.
const resealBatch = 200

// masterKeyRecord binds a store to its master key, so that a wrong one stops start-up.
type masterKeyRecord struct {
	ID string `json:"id"`
	// Previous is the key that some values are still sealed with, during a rotation.
	Previous string `json:"previous,omitempty"`
}

const currentKey = "current"

func masterKeyTable(db *store.DB) *store.Table[masterKeyRecord] {
	return store.NewTable(db, store.Schema[masterKeyRecord]{Kind: "master-key", Quiet: true, ID: func(*masterKeyRecord) string { return currentKey }})
}

// HasMasterKey reports whether db is already bound to a master key.
func HasMasterKey(ctx context.Context, db *store.DB) (bool, error) {
	_, err := masterKeyTable(db).Get(ctx, currentKey)
	if errors.Is(err, store.ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}

// checkKey makes tx depend on s's key being the store's one key.
func (s *Sealed) checkKey(ctx context.Context, tx *store.Txn) error {
	known, err := s.keys.Read(ctx, tx, currentKey)
	switch {
	case err != nil:
		return err
	case known.Previous != "":
		return fmt.Errorf("%w: a rotation is unfinished, and needs both the new key and the previous one", ErrWrongMasterKey)
	case known.ID != s.keyID:
		return ErrWrongMasterKey
	}
	return nil
}

// RotateMasterKey re-seals everything in db under next. If it is cut off, calling it again with the
// same keys carries on, and once it has finished, doing so changes nothing. Other processes that
// have the vault open fail from the start of it, until they are restarted with the new key.
func RotateMasterKey(ctx context.Context, db *store.DB, previous, next []byte) error {
	from, err := newSealed(db, previous)
	if err != nil {
		return err
	}
	to, err := newSealed(db, next)
	if err != nil {
		return err
	}
	if from.keyID == to.keyID {
		return errors.New("the new master key is the same as the previous one")
	}
	for done := false; !done && err == nil; {
		err = db.Update(ctx, func(tx *store.Txn) (err error) {
			done, err = to.takeOver(ctx, tx, from)
			return err
		})
	}
	return err
}

// takeOver builds the next step of a rotation: to announce it, to re-seal a batch, or to end it.
func (s *Sealed) takeOver(ctx context.Context, tx *store.Txn, from *Sealed) (done bool, err error) {
	rotating := masterKeyRecord{ID: s.keyID, Previous: from.keyID}
	known, err := s.keys.Read(ctx, tx, currentKey)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return true, nil // nothing has been sealed yet
	case err != nil:
		return false, err
	case *known == masterKeyRecord{ID: s.keyID}:
		return true, nil
	case *known == masterKeyRecord{ID: from.keyID}:
		s.keys.Put(tx, &rotating)
		return false, nil
	case *known != rotating:
		return false, ErrWrongMasterKey
	}
	batch, _, err := s.values.List(ctx, store.Query{Index: from.keyID, Limit: resealBatch})
	if err == nil && len(batch) == 0 {
		s.keys.Put(tx, &masterKeyRecord{ID: s.keyID})
		return true, nil
	}
	for i := 0; err == nil && i < len(batch); i++ {
		err = s.reseal(ctx, tx, from, batch[i].ID)
	}
	return false, err
}

func (s *Sealed) reseal(ctx context.Context, tx *store.Txn, from *Sealed, id string) error {
	v, err := s.values.Read(ctx, tx, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil || v.MasterKey != from.keyID {
		return err
	}
	// A value that is already corrupt keeps its bytes, and must not hold every other one back.
	if value, err := from.box.Open(v.Value, id); err == nil {
		v.Value = s.box.Seal(value, id)
	} else {
		s.db.Logger().ErrorContext(ctx, "a corrupt value could not be re-sealed", "id", id)
	}
	v.MasterKey = s.keyID
	s.values.Put(tx, v)
	return nil
}
