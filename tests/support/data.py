import numpy as np
import pandas as pd


def modes(c):
    return np.stack([100 + 3 * c + 2, 100 - 2 * c**2 - 2], axis=-1)


def pairs(count):
    rng = np.random.default_rng(0)
    c = rng.uniform(-1, 1, 2 * count)
    c = c[np.abs(np.abs(c) - 0.5) > 0.08][:count]  # nothing near -0.5 or 0.5
    return modes(c)[np.arange(count), rng.integers(2, size=count)] + 0.1 * rng.standard_normal(count), c


def visits(count=600):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "clinic": rng.choice(["Adams", "Brook"], count),
            "dx": rng.choice(["cold", "flu"], count),
            "cost": rng.lognormal(3, 1, count).round(2),
        }
    )


def staff(count, rng):
    return pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Bern"], count),
            "age": rng.integers(18, 80, count),
            "salary": rng.normal(50_000, 5_000, count),
        }
    )


GIVEN = ["Anna", "Omar", "Wei", "Sofia", "Lars", "Priya", "Tendai", "Quang", "Zbigniew", "Ifeoma"]


FAMILY = ["Berg", "Haddad", "Zhang", "Rossi", "Okafor", "Novak", "Silva", "Tanaka", "Moyo", "Kowalski"]


PEOPLE = {
    "names": lambda i: f"{GIVEN[i % 10]} {FAMILY[i // 10]}",
    "surnames first": lambda i: f"{FAMILY[i // 10].upper()}, {GIVEN[i % 10]}",
    "unknown names": lambda i: f"X{'abcdefghij'[i % 10]}o Q{'abcdefghij'[i // 10]}u",
    "emails": lambda i: f"p{i}@example.org",
    "codes": lambda i: f"P{i:03d}",
    "counted": lambda i: f"Patient {i}",
    "phones": lambda i: f"+47 22 {i:02d} 55 10",
    "american phones": lambda i: f"(555) 01{i % 10}-77{i:02d}",
    "phones as numbers": lambda i: 4790000000 + 7919 * i,
    "hashes": lambda i: f"{i * 2654435761 % 2**32 + 2**36:x}9",
}


POINTS = np.random.default_rng(0).normal([5, -3], [2, 1], (300, 2))


def shop(count=600):
    rng = np.random.default_rng(0)
    town = rng.choice(["Zürich", "=Oslo", "None", "+44"], count, p=[0.5, 0.3, 0.1, 0.1])
    return pd.DataFrame(
        {
            "town": town,
            "price": np.round(rng.lognormal(3, 1, count) * np.where(town == "Zürich", 100, 1), 2),
            "items": 5 * rng.poisson(2, count),
            "age": pd.array(np.where(rng.random(count) < 0.2, None, rng.integers(18, 80, count)), "Int64"),
            "member": rng.random(count) < 0.3,
            "day": (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(365, size=count), "D")).as_unit("us"),
            "size": pd.Categorical(rng.choice(["S", "M", "L", None], count), ["S", "M", "L"], ordered=True),
        }
    )


def orders(count=2000, seed=0):
    """A table with every kind of relation, which `rules_of_orders` lists."""
    rng = np.random.default_rng(seed)
    quantity, price = rng.integers(1, 6, count), rng.lognormal(2.7, 0.5, count).round(2)
    country, grade = rng.choice(["home", "abroad"], count), rng.integers(3, size=count)
    shipping = np.where(country == "home", rng.choice([0.0, 4.5], count), rng.choice([4.5, 12.0], count))
    start = (pd.Timestamp("2017-01-01") + pd.to_timedelta(rng.integers(7 * 365, size=count), "D")).as_unit("us")
    net = (quantity * price).round(2)
    return pd.DataFrame(
        {
            "total": (net + shipping).round(2),
            "quantity": quantity,
            "price": price,
            "net": net,
            "country": country,
            "shipping": shipping,
            "start": start,
            "end": (start + pd.to_timedelta(rng.integers(1, 30, count), "D")).as_unit("us"),
            "grade": np.array(list("ABC"))[grade],
            "points": 4 - grade,
            "band": np.where(price >= 20, "dear", "cheap"),
        }
    )


def rules_of_orders(t):
    return {
        "total": (t.total - t.net - t.shipping).abs() < 1e-9,
        "net": (t.net - t.quantity * t.price).abs() < 1e-9,
        "shipping": t.shipping != np.where(t.country == "home", 12, 0),
        "days": (t.end - t.start).dt.days.between(1, 29),
        "points": t.points == t.grade.astype(str).map({"A": 4, "B": 3, "C": 2}),
        "band": (t.band == "dear") == (t.price >= 20),
    }
