CREATE TABLE plain (id serial PRIMARY KEY, temp int CHECK (temp > -273), value text DEFAULT gen_random_uuid(), recent bool,
    twice int GENERATED ALWAYS AS (temp * 2) STORED);

-- Defaults, domains and checks.
CREATE TABLE stamped (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n int, at timestamptz DEFAULT now());
CREATE TABLE "Stamped" (n int);
CREATE SCHEMA other;
CREATE TABLE other.elsewhere (at timestamp DEFAULT CURRENT_TIMESTAMP);
CREATE TABLE old_style (at timestamptz DEFAULT 'now'::text::timestamptz);
CREATE DOMAIN stamp AS timestamptz DEFAULT transaction_timestamp();
CREATE DOMAIN past AS timestamptz CHECK (VALUE <= now());
CREATE TABLE with_domain (at stamp);
CREATE TABLE checked (at past);
CREATE TABLE history (n int, at timestamptz, PRIMARY KEY (n, at));

-- Triggers, and the ways to reach one.
CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.at := now(); RETURN NEW; END $$;
CREATE TABLE owner (id int PRIMARY KEY);
CREATE TABLE owned (id int PRIMARY KEY REFERENCES owner ON DELETE CASCADE);
CREATE TABLE touched (id int UNIQUE REFERENCES owned ON DELETE SET NULL, at timestamptz);
CREATE TRIGGER touch BEFORE UPDATE ON touched FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TABLE switched_off (id int);
CREATE TRIGGER touch BEFORE INSERT ON switched_off FOR EACH ROW EXECUTE FUNCTION touch();
ALTER TABLE switched_off DISABLE TRIGGER touch;
CREATE TABLE base (id int, at timestamptz);
CREATE TABLE derived () INHERITS (base);
CREATE TRIGGER touch BEFORE UPDATE ON derived FOR EACH ROW EXECUTE FUNCTION touch();
CREATE TABLE parted (n int, at timestamptz DEFAULT now(), PRIMARY KEY (n, at)) PARTITION BY RANGE (at);
CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
CREATE TRIGGER touch AFTER DELETE ON parted FOR EACH STATEMENT EXECUTE FUNCTION touch();

-- Views, rules and policies.
CREATE VIEW stamped_view AS SELECT id, n FROM stamped;
CREATE VIEW recent AS SELECT id FROM stamped WHERE at > now() - interval '1 hour';
CREATE MATERIALIZED VIEW frozen AS SELECT now();
CREATE VIEW latest AS SELECT n FROM stamped ORDER BY at DESC LIMIT 1;
CREATE VIEW newest AS SELECT max(at) FROM stamped;
CREATE TABLE ruled (n int);
CREATE RULE keep AS ON DELETE TO ruled DO ALSO INSERT INTO stamped_view (n) VALUES (OLD.n);
CREATE TABLE guarded (until timestamptz);
ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
CREATE POLICY current ON guarded USING (until > CURRENT_TIMESTAMP);

-- Deferrable constraints.
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE child (id int REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
CREATE TABLE versions (n int, at timestamptz DEFAULT now(), PRIMARY KEY (n, at));
CREATE TABLE readings (n int, at timestamptz, stored timestamptz DEFAULT now(), PRIMARY KEY (n, at));
CREATE TABLE ranked (place int UNIQUE DEFERRABLE);
CREATE TABLE balanced (id int);
CREATE FUNCTION balance() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER balance AFTER UPDATE ON balanced INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION balance();

-- Functions.
CREATE FUNCTION harmless(n int) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    comment text;
BEGIN
    SELECT value INTO comment FROM plain WHERE id = n FOR UPDATE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'no row: execute now()';
    ELSE
        comment := CASE WHEN n > 0 THEN comment ELSE comment END;
        UPDATE plain SET temp = n;
    END IF;
    RETURN comment;
END $$;
CREATE FUNCTION countdown(n int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RETURN CASE n WHEN 0 THEN 0 ELSE countdown(n - 1) END; END $$;
CREATE FUNCTION other.inner_call() RETURNS timestamptz LANGUAGE sql AS 'SELECT now()';
CREATE FUNCTION outer_call() RETURNS void LANGUAGE plpgsql AS $$ BEGIN PERFORM other.inner_call(); END $$;
CREATE PROCEDURE add_stamped() LANGUAGE sql AS 'INSERT INTO stamped DEFAULT VALUES';
CREATE FUNCTION with_default(at timestamptz DEFAULT now()) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION age_of(plain) RETURNS timestamptz LANGUAGE sql AS 'SELECT now()';
CREATE FUNCTION later(int, int) RETURNS timestamptz LANGUAGE sql AS 'SELECT now()';
CREATE OPERATOR <+> (LEFTARG = int, RIGHTARG = int, FUNCTION = later);
CREATE FUNCTION latest_n() RETURNS int LANGUAGE sql AS 'SELECT n FROM stamped ORDER BY at DESC LIMIT 1';
CREATE FUNCTION catches() RETURNS void LANGUAGE plpgsql AS $$ BEGIN NULL; EXCEPTION WHEN OTHERS THEN NULL; END $$;
CREATE FUNCTION opens() RETURNS refcursor LANGUAGE plpgsql AS $$ DECLARE c refcursor; BEGIN OPEN c FOR SELECT 1; RETURN c; END $$;
CREATE FUNCTION creates() RETURNS void LANGUAGE plpgsql AS $$ BEGIN IF true THEN CREATE TEMP TABLE a (n int); END IF; END $$;
CREATE FUNCTION dynamic() RETURNS SETOF int LANGUAGE plpgsql AS $$ BEGIN RETURN QUERY EXECUTE 'SELECT 1'; END $$;
CREATE FUNCTION in_c() RETURNS float8 LANGUAGE internal AS 'drandom';
CREATE FUNCTION enter_tenant(name text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN PERFORM set_config('app.tenant', name, true); END $$;
