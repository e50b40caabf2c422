package sqlstore

import (
	"context"
	"fmt"
	"strings"
)

// formatVersion covers the tables below and the encodings and constants of the audit log.
const formatVersion = 1

const schema = `
CREATE TABLE records (
	seq {key}, kind BYTEA NOT NULL, id BYTEA NOT NULL, version BIGINT NOT NULL,
	expires_at BIGINT, data BYTEA, UNIQUE (kind, id));
CREATE INDEX records_by_kind ON records (kind, seq);
CREATE INDEX records_by_expiry ON records (expires_at) WHERE expires_at IS NOT NULL;

CREATE TABLE index_keys (
	kind BYTEA NOT NULL, name BYTEA NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (kind, name, seq)) {clustered};
CREATE INDEX index_keys_by_record ON index_keys (seq);

CREATE TABLE unique_keys (
	kind BYTEA NOT NULL, name BYTEA NOT NULL, seq BIGINT NOT NULL, PRIMARY KEY (kind, name)) {clustered};
CREATE INDEX unique_keys_by_record ON unique_keys (seq);

CREATE TABLE feed (pos {key}, topic BYTEA NOT NULL);

CREATE TABLE counters (name BYTEA PRIMARY KEY, used BIGINT NOT NULL, expires_at BIGINT NOT NULL) {clustered};

CREATE TABLE journal (end_pos {key}, entries BIGINT NOT NULL, heads BYTEA NOT NULL, bodies BYTEA);

CREATE TABLE index_state (blocks BIGINT NOT NULL, pending BYTEA);
INSERT INTO index_state (blocks) VALUES (0);

CREATE TABLE blocks (block {key}, min_time BIGINT NOT NULL, max_time BIGINT NOT NULL);

CREATE TABLE block_parts (part BIGINT NOT NULL, block BIGINT NOT NULL, data BYTEA NOT NULL, PRIMARY KEY (part, block));

CREATE TABLE names (
	field BIGINT NOT NULL, end_code BIGINT NOT NULL, entries BIGINT NOT NULL, data BYTEA NOT NULL,
	PRIMARY KEY (field, end_code))`

// checkFormat refuses a database of another format, and creates the tables in an empty one.
func (s *Store) checkFormat(ctx context.Context) error {
	var version int64
	readVersion := func(c *conn) error { return c.get(`SELECT version FROM deeplinq_format`, nil, &version) }
	// Reading first spares an existing database the write lock. Any fault shows again below.
	if s.read(ctx, s.writer, readVersion) != nil {
		err := s.write(ctx, func(c *conn) error {
			version = 0
			if err := c.exec(`CREATE TABLE IF NOT EXISTS deeplinq_format (version BIGINT NOT NULL)`); err != nil {
				return err
			}
			if err := readVersion(c); err != nil || version != 0 {
				return err
			}
			version = formatVersion
			return s.createTables(c)
		})
		if err != nil {
			return err
		}
	}
	switch {
	case version > formatVersion:
		return fmt.Errorf("the database has format %d, but this release reads only format %d: use a newer release of Deeplinq", version, formatVersion)
	case version < formatVersion:
		return fmt.Errorf("the database has the unknown format %d", version)
	}
	return nil
}

func (s *Store) createTables(c *conn) error {
	ddl := strings.NewReplacer("{key}", s.dialect.IntegerKey, "{clustered}", s.dialect.Clustered).Replace(schema)
	for stmt := range strings.SplitSeq(ddl, ";") {
		if err := c.exec(stmt); err != nil {
			return err
		}
	}
	return c.exec(`INSERT INTO deeplinq_format (version) VALUES ($1)`, formatVersion)
}
